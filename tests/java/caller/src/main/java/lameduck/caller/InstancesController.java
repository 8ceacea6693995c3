package lameduck.caller;

import java.util.List;
import java.util.Optional;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.cloud.client.ServiceInstance;
import org.springframework.cloud.loadbalancer.core.ServiceInstanceListSupplier;
import org.springframework.cloud.loadbalancer.support.LoadBalancerClientFactory;
import org.springframework.http.MediaType;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.RestController;

/** Shows what the load balancer believes, which can lag behind the registry. */
@RestController
class InstancesController {
    private final LoadBalancerClientFactory balancers;
    private final String target;

    InstancesController(LoadBalancerClientFactory balancers, @Value("${target}") String target) {
        this.balancers = balancers;
        this.target = target;
    }

    @GetMapping(
            path = {"/instances", "/{service}/instances"},
            produces = MediaType.APPLICATION_JSON_VALUE)
    List<String> instances(@PathVariable("service") Optional<String> service) {
        ServiceInstanceListSupplier cache =
                balancers.getInstance(service.orElse(target), ServiceInstanceListSupplier.class);
        List<ServiceInstance> instances = cache.get().blockFirst();
        return instances.stream().map(InstancesController::address).sorted().toList();
    }

    private static String address(ServiceInstance instance) {
        return instance.getHost() + ":" + instance.getPort();
    }
}
