import static org.junit.jupiter.api.Assertions.assertNotNull;

import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.TimeUnit;

/** Keeps events until a test asks for them. */
final class Inbox<T> {
  /** How long a test waits for what should come at once. */
  static final int PATIENCE_MS = 60_000;

  private final LinkedBlockingQueue<T> items = new LinkedBlockingQueue<>();

  void push(T item) {
    items.add(item);
  }

  T next() throws InterruptedException {
    T item = items.poll(PATIENCE_MS, TimeUnit.MILLISECONDS);
    assertNotNull(item, "still waiting for an event");
    return item;
  }

  boolean isEmpty() {
    return items.isEmpty();
  }
}
