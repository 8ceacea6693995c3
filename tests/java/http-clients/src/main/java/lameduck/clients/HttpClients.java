package lameduck.clients;

import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpRequest.BodyPublishers;
import java.net.http.HttpResponse;
import java.util.StringJoiner;
import org.apache.hc.client5.http.impl.classic.CloseableHttpClient;
import org.apache.hc.client5.http.impl.classic.HttpClientBuilder;
import org.apache.hc.core5.http.ClassicHttpRequest;
import org.apache.hc.core5.http.io.entity.EntityUtils;
import org.apache.hc.core5.http.io.support.ClassicRequestBuilder;

/** Prints a line for each URL: what a GET and a POST get, by Apache's client and the JDK's. */
public final class HttpClients {
    private HttpClients() {
    }

    public static void main(String[] urls) throws IOException, InterruptedException {
        HttpClient jdk = HttpClient.newHttpClient();
        HttpClientBuilder builder = HttpClientBuilder.create().disableAutomaticRetries();
        try (CloseableHttpClient apache = builder.disableCookieManagement().build()) {
            for (String url : urls) {
                HttpRequest.Builder request = HttpRequest.newBuilder(URI.create(url));
                StringJoiner line = new StringJoiner(" ");
                line.add(send(apache, ClassicRequestBuilder.get(url).build()));
                line.add(send(apache, ClassicRequestBuilder.post(url).setEntity("hi").build()));
                line.add(send(jdk, request.GET().build()));
                line.add(send(jdk, request.POST(BodyPublishers.ofString("hi")).build()));
                System.out.println(line);
            }
        }
    }

    private static String send(CloseableHttpClient client, ClassicHttpRequest request)
            throws IOException {
        return client.execute(request,
                reply -> reply.getCode() + " " + EntityUtils.toString(reply.getEntity()).trim());
    }

    private static String send(HttpClient client, HttpRequest request)
            throws IOException, InterruptedException {
        HttpResponse<String> reply = client.send(request, HttpResponse.BodyHandlers.ofString());
        return reply.statusCode() + " " + reply.body().trim();
    }
}
