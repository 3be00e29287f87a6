import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.concurrent.atomic.AtomicLong;

/** Relays one client to the gateway's current port, since the SDK does not show its socket. */
final class Network {
  private static final InetAddress LOOPBACK = InetAddress.getLoopbackAddress();

  final AtomicLong bytesSent = new AtomicLong();
  final AtomicLong bytesReceived = new AtomicLong();
  private final ServerSocket listener = new ServerSocket(0, 0, LOOPBACK);
  private volatile Socket current;

  /** Something that a test does. */
  interface Action {
    void run() throws Exception;
  }

  Network(Gateway gateway) throws IOException {
    inBackground(
        () -> {
          while (true) {
            relay(listener.accept(), gateway);
          }
        });
  }

  String url() {
    return "ws://127.0.0.1:" + listener.getLocalPort() + "/connection/websocket";
  }

  /** Lets no new connection through until the action is done. */
  synchronized void holdDuring(Action action) throws Exception {
    action.run();
  }

  void cut() throws IOException {
    current.setSoLinger(true, 0);
    current.close();
  }

  void close() throws IOException {
    listener.close();
  }

  private synchronized void relay(Socket client, Gateway gateway) throws IOException {
    Socket server = new Socket(LOOPBACK, gateway.port);
    current = client;
    inBackground(() -> copy(client, server, bytesSent));
    inBackground(() -> copy(server, client, bytesReceived));
  }

  private static void copy(Socket from, Socket to, AtomicLong total) throws IOException {
    try (to) {
      to.setTcpNoDelay(true);
      byte[] buffer = new byte[8192];
      for (int count; (count = from.getInputStream().read(buffer)) > 0; ) {
        total.addAndGet(count);
        to.getOutputStream().write(buffer, 0, count);
      }
    }
  }

  private static void inBackground(Action action) {
    Runnable untilClosed =
        () -> {
          try {
            action.run();
          } catch (Exception expected) {
            // A closed socket is how each of these threads ends.
          }
        };
    new Thread(untilClosed).start();
  }
}
