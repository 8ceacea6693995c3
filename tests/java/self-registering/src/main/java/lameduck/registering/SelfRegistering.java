package lameduck.registering;

import java.util.List;
import java.util.Map;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.cloud.client.ServiceInstance;
import org.springframework.cloud.client.discovery.DiscoveryClient;
import org.springframework.cloud.consul.discovery.ConsulServiceInstance;
import org.springframework.cloud.netflix.eureka.EurekaServiceInstance;
import org.springframework.http.MediaType;
import org.springframework.web.bind.annotation.RequestMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;

/** Registers itself as Spring does, and shows any service as Spring's callers read it. */
@SpringBootApplication
@RestController
public class SelfRegistering {
    private final DiscoveryClient discovery;

    SelfRegistering(DiscoveryClient discovery) {
        this.discovery = discovery;
    }

    public static void main(String[] args) {
        SpringApplication.run(SelfRegistering.class, args);
    }

    @RequestMapping(path = "/instances", produces = MediaType.APPLICATION_JSON_VALUE)
    List<Map<String, Object>> instances(@RequestParam("service") String service) {
        return discovery.getInstances(service).stream().map(SelfRegistering::describe).toList();
    }

    private static Map<String, Object> describe(ServiceInstance instance) {
        return Map.of(
                "service", instance.getServiceId(),
                "uri", instance.getUri(),
                "metadata", instance.getMetadata(),
                "particulars", particulars(instance));
    }

    private static Object particulars(ServiceInstance instance) {
        if (instance instanceof EurekaServiceInstance eureka) {
            return eureka.getInstanceInfo();
        }
        if (instance instanceof ConsulServiceInstance consul) {
            return Map.of("tags", consul.getTags());
        }
        return Map.of();
    }
}
