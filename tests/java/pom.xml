<?xml version="1.0" encoding="UTF-8"?>
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>

  <parent>
    <groupId>org.springframework.boot</groupId>
    <artifactId>spring-boot-starter-parent</artifactId>
    <version>3.5.16</version>
    <relativePath/>
  </parent>

  <groupId>lameduck</groupId>
  <artifactId>fixtures</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <modules>
    <module>eureka-server</module>
    <module>app/tomcat</module>
    <module>app/undertow</module>
    <module>caller</module>
    <module>dubbo</module>
    <module>plain-web</module>
    <module>http-clients</module>
    <module>nacos-subscriber</module>
    <module>self-registering</module>
  </modules>

  <properties>
    <java.version>17</java.version>
    <!-- The way from a module to this directory. A module that sits deeper overrides it. -->
    <fixtures.root>${project.basedir}/..</fixtures.root>
  </properties>

  <dependencyManagement>
    <dependencies>
      <dependency>
        <groupId>org.springframework.cloud</groupId>
        <artifactId>spring-cloud-dependencies</artifactId>
        <version>2025.0.0</version>
        <type>pom</type>
        <scope>import</scope>
      </dependency>
    </dependencies>
  </dependencyManagement>

  <build>
    <directory>${fixtures.root}/../../target/java/build/${project.artifactId}</directory>
    <finalName>${project.artifactId}</finalName>
    <!-- Only modules switch these on, so that this aggregator writes no files. -->
    <pluginManagement>
      <plugins>
        <plugin>
          <artifactId>maven-compiler-plugin</artifactId>
          <configuration>
            <proc>none</proc>
            <compilerArgs>
              <!-- "path" and "classfile" report flaws in other people's jars. -->
              <arg>-Xlint:all,-path,-classfile</arg>
              <arg>-Werror</arg>
            </compilerArgs>
          </configuration>
        </plugin>
        <plugin>
          <artifactId>maven-checkstyle-plugin</artifactId>
          <version>3.6.0</version>
          <dependencies>
            <dependency>
              <groupId>com.puppycrawl.tools</groupId>
              <artifactId>checkstyle</artifactId>
              <version>12.3.1</version>
            </dependency>
          </dependencies>
          <configuration>
            <configLocation>${fixtures.root}/checkstyle.xml</configLocation>
            <violationSeverity>warning</violationSeverity>
          </configuration>
          <executions>
            <execution>
              <phase>validate</phase>
              <goals>
                <goal>check</goal>
              </goals>
            </execution>
          </executions>
        </plugin>
      </plugins>
    </pluginManagement>
  </build>
</project>
