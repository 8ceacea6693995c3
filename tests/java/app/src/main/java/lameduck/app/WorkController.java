package lameduck.app;

import java.io.IOException;
import java.io.InputStream;
import org.springframework.web.bind.annotation.RequestMapping;
import org.springframework.web.bind.annotation.RequestMethod;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;

/** Serves requests that take as long as they ask to. */
@RestController
class WorkController {
    private final Ledger ledger;

    WorkController(Ledger ledger) {
        this.ledger = ledger;
    }

    @RequestMapping(path = "/work", method = {RequestMethod.GET, RequestMethod.POST})
    String work(
            @RequestParam(defaultValue = "") String id,
            @RequestParam(defaultValue = "0") long ms,
            InputStream body) throws IOException, InterruptedException {
        // A reply that overtakes its request's body is a case of its own: see docs/transparency.md.
        body.readAllBytes();
        ledger.append(id);
        Thread.sleep(ms);
        return id + "\n";
    }
}
