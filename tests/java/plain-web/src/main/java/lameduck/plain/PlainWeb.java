package lameduck.plain;

import jakarta.servlet.http.HttpServletRequest;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.RestController;

/** Spring Boot with no actuator and no settings. */
@SpringBootApplication
@RestController
public class PlainWeb {
    public static void main(String[] args) {
        SpringApplication.run(PlainWeb.class, args);
    }

    @GetMapping("/")
    String hello() {
        return "hello";
    }

    @GetMapping("/link")
    String link(HttpServletRequest request) {
        return request.getRequestURL().toString();
    }
}
