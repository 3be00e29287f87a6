import static java.nio.charset.StandardCharsets.UTF_8;

import java.security.GeneralSecurityException;
import java.time.Instant;
import java.util.Base64;
import javax.crypto.Mac;
import javax.crypto.spec.SecretKeySpec;

/** Tokens, as an application's backend would issue them. */
final class Tokens {
  static final String SECRET = "the secret that signs the tests' tokens";

  /** Takes JSON with single quotes, which need no escape in Java. */
  static String sign(String claims) {
    String body = encode("{'alg':'HS256'}") + "." + encode(claims);
    try {
      Mac mac = Mac.getInstance("HmacSHA256");
      mac.init(new SecretKeySpec(SECRET.getBytes(UTF_8), "HmacSHA256"));
      return body + "." + encode(mac.doFinal(body.getBytes(UTF_8)));
    } catch (GeneralSecurityException error) {
      throw new AssertionError(error);
    }
  }

  /** An expiry that leaves a token two to three seconds. */
  static long soon() {
    return Instant.now().getEpochSecond() + 3;
  }

  private static String encode(String json) {
    return encode(json.replace('\'', '"').getBytes(UTF_8));
  }

  private static String encode(byte[] bytes) {
    return Base64.getUrlEncoder().withoutPadding().encodeToString(bytes);
  }
}
