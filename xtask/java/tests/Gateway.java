import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.concurrent.TimeUnit;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** The real gateway on free ports. */
final class Gateway {
  private static final String API_KEY = "the tests' API key";
  private static final Pattern LISTENING = Pattern.compile("listening.*?127\\.0\\.0\\.1:(\\d+)");
  private static final HttpClient HTTP =
      HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
  private static final String[] SETTINGS = {
    "threads = 2",
    "listeners = [{ address = '127.0.0.1:0' }]",
    "api = { address = '127.0.0.1:0', key = \"" + API_KEY + "\" }",
    "auth.hmac_secret = \"" + Tokens.SECRET + "\"",
    "drain.announce = '0s'",
    "clients.personal_channel = false",
    "channels.default.presence = true",
    "channels.default.join_leave = true",
    "channels.default.allow_subscribe_for_client = true",
    "channels.default.allow_publish_for_client = true",
    "channels.default.allow_presence_for_client = true",
    "channels.default.allow_history_for_client = true",
  };

  private final Path home;
  private Process process;
  private int apiPort;

  /** Where clients connect. It changes with each start. */
  volatile int port;

  /** Takes further lines of the settings file. */
  Gateway(Path home, String... settings) throws Exception {
    this.home = home;
    String file = String.join("\n", SETTINGS) + "\n" + String.join("\n", settings);
    Files.writeString(home.resolve("neap.toml"), file);
  }

  void start() throws Exception {
    String binary = System.getenv("GATEWAY_BINARY");
    assertNotNull(binary, "run this with `cargo xtask ci java-clients`");
    ProcessBuilder command = new ProcessBuilder(binary, "serve", "--config", "neap.toml");
    // The caller's own NEAP_ variables would override the file.
    command.environment().clear();
    process = command.directory(home.toFile()).redirectErrorStream(true).start();

    Inbox<Integer> listener = new Inbox<>();
    Inbox<Integer> api = new Inbox<>();
    Iterable<String> log = process.inputReader().lines()::iterator;
    Runnable readLog =
        () -> {
          for (String line : log) {
            Matcher found = LISTENING.matcher(line);
            if (found.find()) {
              (line.contains("websocket") ? listener : api).push(Integer.valueOf(found.group(1)));
            } else if (!line.contains("INFO")) {
              System.err.println(line);
            }
          }
        };
    new Thread(readLog).start();
    port = listener.next();
    apiPort = api.next();
  }

  void drain() throws InterruptedException {
    // Unlike the process's own method, its handle's leaves the log open.
    process.toHandle().destroy();
    assertTrue(process.waitFor(Inbox.PATIENCE_MS, TimeUnit.MILLISECONDS));
    assertEquals(0, process.exitValue());
  }

  void kill() throws InterruptedException {
    if (process != null) {
      process.toHandle().destroyForcibly();
      process.waitFor();
    }
  }

  /** Calls the HTTP API, and fails unless the call succeeds. Takes JSON with single quotes. */
  void call(String method, String json) throws Exception {
    HttpRequest request =
        HttpRequest.newBuilder(URI.create("http://127.0.0.1:" + apiPort + "/api/" + method))
            .header("X-API-Key", API_KEY)
            .timeout(Duration.ofMillis(Inbox.PATIENCE_MS))
            .POST(HttpRequest.BodyPublishers.ofString(json.replace('\'', '"')))
            .build();
    String answer = HTTP.send(request, HttpResponse.BodyHandlers.ofString()).body();
    assertTrue(answer.startsWith("{\"result\""), answer);
  }

  void publish(String channel, String... payloads) throws Exception {
    for (String data : payloads) {
      call("publish", "{'channel':'%s','data':%s}".formatted(channel, data));
    }
  }
}
