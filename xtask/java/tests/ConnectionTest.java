import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.github.centrifugal.centrifuge.ConnectionTokenEvent;
import io.github.centrifugal.centrifuge.ConnectionTokenGetter;
import io.github.centrifugal.centrifuge.Options;
import io.github.centrifugal.centrifuge.SubscriptionOptions;
import io.github.centrifugal.centrifuge.SubscriptionTokenEvent;
import io.github.centrifugal.centrifuge.SubscriptionTokenGetter;
import io.github.centrifugal.centrifuge.TokenCallback;
import org.junit.jupiter.api.Test;

class ConnectionTest extends Scenario {
  @Test
  void closeCodesDecideWhetherTheSdkReturns() throws Exception {
    serve();
    assertEquals(3500, dial("no token", new Options()).disconnected.next());
    App ann = login("ann");
    gateway.call("disconnect", "{'user':'ann','disconnect':{'code':4000,'reason':'again'}}");
    assertEquals(4000, ann.connecting.next());
    assertNotEquals(ann.id, ann.connected.next());
    gateway.call("disconnect", "{'user':'ann'}");
    assertEquals(3503, ann.disconnected.next());
  }

  @Test
  void theSdkReconnectsAfterTooLongMessages() throws Exception {
    serve("clients.max_message = '1KiB'");
    App ann = login("ann");
    ann.sdk.publish("room", new byte[2000], (error, result) -> {});
    // The SDK reports close code 1009 as 3.
    assertEquals(3, ann.connecting.next());
    assertNotEquals(ann.id, ann.connected.next());
  }

  @Test
  void tokensAreRefreshedOnTheSameConnection() throws Exception {
    // The connection also outlives a ping's timeout, so the SDK's pongs must count.
    serve("clients.ping_interval = '1s'", "clients.pong_timeout = '3s'");
    Inbox<String> forConnection = new Inbox<>();
    Options options = new Options();
    options.setTokenGetter(
        new ConnectionTokenGetter() {
          @Override
          public void getConnectionToken(ConnectionTokenEvent event, TokenCallback callback) {
            forConnection.push("ann");
            callback.Done(null, Tokens.sign("{'sub':'ann','exp':%d}".formatted(Tokens.soon())));
          }
        });
    Inbox<String> forChannel = new Inbox<>();
    SubscriptionOptions privately = new SubscriptionOptions();
    privately.setTokenGetter(
        new SubscriptionTokenGetter() {
          @Override
          public void getSubscriptionToken(SubscriptionTokenEvent event, TokenCallback callback) {
            forChannel.push(event.getChannel());
            String claims = "{'sub':'ann','channel':'$room','exp':%d}".formatted(Tokens.soon());
            callback.Done(null, Tokens.sign(claims));
          }
        });

    App ann = connect("{'sub':'ann','exp':1}", options);
    Channel room = ann.subscribe("$room", privately);
    // The SDK asks for a third token only if the gateway has accepted the second.
    for (int round = 0; round < 3; round++) {
      forConnection.next();
      forChannel.next();
    }
    ann.assertUndisturbed();
    assertTrue(room.subscribed.isEmpty() && room.unsubscribed.isEmpty());
  }

  /** The SDK ignores an error to an unsubscribe, so its next subscribe would fail for good. */
  @Test
  void anUnsubscribeOverTheRateIsCarriedOut() throws Exception {
    serve("clients.max_command_rate = 1", "clients.max_channels = 1");
    App ann = login("ann");
    final Channel room = ann.subscribe("room");
    Inbox<Boolean> refusals = new Inbox<>();
    for (int count = 0; count < 50; count++) {
      ann.sdk.presenceStats("room", (error, result) -> refusals.push(error != null));
    }
    room.sdk.unsubscribe();
    while (!refusals.next()) {
      // The first few fit into the burst.
    }
    assertEquals(0, room.unsubscribed.next());
    SubscriptionOptions options = new SubscriptionOptions();
    options.setMaxResubscribeDelay(500);
    Channel other = ann.subscribe("other", options);
    gateway.publish("other", "1");
    other.assertNext("1");
  }
}
