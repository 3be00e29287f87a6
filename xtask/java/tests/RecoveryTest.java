import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.github.centrifugal.centrifuge.Options;
import io.github.centrifugal.centrifuge.SubscribedEvent;
import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;

class RecoveryTest extends Scenario {
  @Test
  void cutsUnderSteadyTrafficCauseNoGapAndNoDuplicate() throws Exception {
    serve();
    App ann = login("ann");
    Channel room = ann.subscribe("room");
    List<String> sent = new ArrayList<>();
    Network.Action publish =
        () -> {
          for (int count = 0; count < 20; count++) {
            sent.add(String.valueOf(sent.size()));
            gateway.publish("room", sent.get(sent.size() - 1));
          }
        };
    for (int round = 0; round < 5; round++) {
      publish.run();
      ann.offline(publish);
      // These race with the recovery.
      publish.run();
      assertTrue(room.subscribed.next().getRecovered());
    }
    room.assertNext(sent.toArray(String[]::new));
  }

  @Test
  void bothKindsOfSubscriptionLoseNothingInDrainAndRestart() throws Exception {
    serve();
    App ann = connect("{'sub':'ann','channels':['news']}", new Options());
    assertEquals("news", ann.subscribed.next().getChannel());
    final Channel room = ann.subscribe("room");
    gateway.publish("room", "1");
    gateway.publish("news", "1");

    ann.network.holdDuring(
        () -> {
          gateway.drain();
          gateway.start();
          gateway.publish("room", "2", "3");
          gateway.publish("news", "2");
        });
    assertEquals(3001, ann.connecting.next());
    assertTrue(room.subscribed.next().getRecovered());
    assertTrue(ann.subscribed.next().getRecovered());
    gateway.publish("room", "4");
    room.assertNext("1", "2", "3", "4");
    assertEquals("news 1", ann.publications.next());
    assertEquals("news 2", ann.publications.next());
  }

  @Test
  void crashesAreReportedAsNotRecovered() throws Exception {
    serve();
    App ann = login("ann");
    Channel room = ann.subscribe("room");
    ann.network.holdDuring(
        () -> {
          gateway.kill();
          gateway.start();
        });
    SubscribedEvent again = room.subscribed.next();
    assertTrue(again.wasRecovering());
    assertFalse(again.getRecovered());
  }
}
