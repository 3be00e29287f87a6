import java.io.BufferedReader;
import java.io.FileInputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLSocket;
import javax.net.ssl.TrustManagerFactory;

/** Sends each line of its input to a TLS server, and prints the answer. K updates the keys. */
final class TlsRelay {
  private TlsRelay() {}

  /** The arguments are the server's address, and a file with the certificate to trust. */
  public static void main(String[] args) throws Exception {
    String[] address = args[0].split(":");
    var sockets = trusting(args[1]).getSocketFactory();
    try (var socket = (SSLSocket) sockets.createSocket(address[0], Integer.parseInt(address[1]))) {
      var input = new BufferedReader(new InputStreamReader(System.in));
      var answers = new BufferedReader(new InputStreamReader(socket.getInputStream()));
      var requests = new PrintStream(socket.getOutputStream(), true);
      for (String line = input.readLine(); line != null; line = input.readLine()) {
        if (line.equals("K")) {
          // On a TLS 1.3 connection that is established, this is a key update.
          socket.startHandshake();
        } else {
          requests.println(line);
          System.out.println(answers.readLine());
        }
      }
    }
  }

  private static SSLContext trusting(String path) throws Exception {
    var roots = KeyStore.getInstance(KeyStore.getDefaultType());
    roots.load(null, null);
    try (var file = new FileInputStream(path)) {
      var certificate = CertificateFactory.getInstance("X.509").generateCertificate(file);
      roots.setCertificateEntry("root", certificate);
    }
    var trust = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
    trust.init(roots);
    var context = SSLContext.getInstance("TLS");
    context.init(null, trust.getTrustManagers(), null);
    return context;
  }
}
