import io.github.centrifugal.centrifuge.Options;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.io.TempDir;

/** Gives each test a gateway and clients, and ends them after it. */
abstract class Scenario {
  private final List<App> apps = new ArrayList<>();
  @TempDir Path home;
  Gateway gateway;

  /** Takes further lines of the settings file. */
  void serve(String... settings) throws Exception {
    gateway = new Gateway(home, settings);
    gateway.start();
  }

  /** Starts to connect. */
  App dial(String token, Options options) throws Exception {
    options.setToken(token);
    App app = new App(gateway, options);
    apps.add(app);
    app.sdk.connect();
    app.connecting.next();
    return app;
  }

  App connect(String claims, Options options) throws Exception {
    App app = dial(Tokens.sign(claims), options);
    app.id = app.connected.next();
    return app;
  }

  App login(String user) throws Exception {
    return connect("{'sub':'" + user + "'}", new Options());
  }

  @AfterEach
  void end() throws Exception {
    gateway.kill();
    for (App app : apps) {
      app.sdk.close(Inbox.PATIENCE_MS);
      app.network.close();
    }
  }
}
