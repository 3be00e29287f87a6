import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.sun.net.httpserver.HttpServer;
import io.github.centrifugal.centrifuge.RPCResult;
import io.github.centrifugal.centrifuge.ReplyError;
import java.net.InetSocketAddress;
import java.util.concurrent.ExecutionException;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class BackendTest extends Scenario {
  private final Inbox<String> requests = new Inbox<>();
  private HttpServer backend;
  private String url;

  @BeforeEach
  void startBackend() throws Exception {
    backend = HttpServer.create(new InetSocketAddress("127.0.0.1", 0), 0);
    backend.createContext(
        "/",
        exchange -> {
          String request = new String(exchange.getRequestBody().readAllBytes(), UTF_8);
          requests.push(request);
          boolean isKnown = request.contains("\"method\":\"like\"");
          String reply = isKnown ? "{\"result\":{\"data\":8}}" : "{\"error\":{\"code\":403}}";
          exchange.sendResponseHeaders(200, reply.length());
          exchange.getResponseBody().write(reply.getBytes(UTF_8));
          exchange.close();
        });
    backend.start();
    url = "http://127.0.0.1:" + backend.getAddress().getPort();
  }

  @AfterEach
  void stopBackend() {
    backend.stop(0);
  }

  @Test
  void callsAreAnsweredAndRefused() throws Exception {
    serve("backend = { rpc = '" + url + "', timeout = '1m' }");
    App ann = login("ann");
    assertEquals("8", rpc(ann, "like"));
    String request = requests.next();
    assertTrue(request.contains("\"user\":\"ann\"") && request.contains("\"data\":7"), request);
    Throwable refusal = assertThrows(ExecutionException.class, () -> rpc(ann, "other")).getCause();
    assertEquals(403, ((ReplyError) refusal).getCode());
  }

  /** Unlike the other SDKs, this one gives a send an id. */
  @Test
  void sendsReachTheBackendAsEvents() throws Exception {
    serve("backend = { events = '" + url + "', timeout = '1m' }");
    App ann = login("ann");
    ann.sdk.send("7".getBytes(UTF_8), error -> {});
    String batch = requests.next();
    while (!batch.contains("\"type\":\"message\"")) {
      batch = requests.next();
    }
    assertTrue(batch.contains("\"data\":7"), batch);
    ann.assertUndisturbed();
  }

  private static String rpc(App app, String method) throws Exception {
    RPCResult result = App.await(done -> app.sdk.rpc(method, "7".getBytes(UTF_8), done));
    return new String(result.getData(), UTF_8);
  }
}
