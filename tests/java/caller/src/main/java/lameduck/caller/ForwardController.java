package lameduck.caller;

import jakarta.servlet.http.HttpServletRequest;
import java.io.IOException;
import java.net.URI;
import java.nio.charset.StandardCharsets;
import java.util.Optional;
import org.springframework.beans.factory.annotation.Value;
import org.springframework.http.HttpEntity;
import org.springframework.http.HttpMethod;
import org.springframework.http.HttpStatus;
import org.springframework.http.ResponseEntity;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.RequestMapping;
import org.springframework.web.bind.annotation.RequestMethod;
import org.springframework.web.bind.annotation.RestController;
import org.springframework.web.client.RestTemplate;

/** Passes work on to the target service through the load balancer. */
@RestController
class ForwardController {
    private final RestTemplate client;
    private final String target;

    ForwardController(RestTemplate client, @Value("${target}") String target) {
        this.client = client;
        this.target = target;
    }

    @RequestMapping(
            path = {"/work", "/{service}/work"},
            method = {RequestMethod.GET, RequestMethod.POST})
    ResponseEntity<byte[]> work(
            @PathVariable("service") Optional<String> service, HttpServletRequest request)
            throws IOException {
        String query = request.getQueryString() == null ? "" : "?" + request.getQueryString();
        byte[] body = request.getInputStream().readAllBytes();
        try {
            ResponseEntity<byte[]> answer = client.exchange(
                    URI.create("http://" + service.orElse(target) + "/work" + query),
                    HttpMethod.valueOf(request.getMethod()),
                    body.length == 0 ? HttpEntity.EMPTY : new HttpEntity<>(body),
                    byte[].class);
            return ResponseEntity.status(answer.getStatusCode()).body(answer.getBody());
        } catch (RuntimeException failure) {
            return ResponseEntity.status(HttpStatus.BAD_GATEWAY)
                    .body((failure + "\n").getBytes(StandardCharsets.UTF_8));
        }
    }
}
