import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.github.centrifugal.centrifuge.HistoryOptions;
import io.github.centrifugal.centrifuge.HistoryResult;
import io.github.centrifugal.centrifuge.Options;
import io.github.centrifugal.centrifuge.PresenceResult;
import io.github.centrifugal.centrifuge.PresenceStatsResult;
import io.github.centrifugal.centrifuge.Publication;
import io.github.centrifugal.centrifuge.PublicationEvent;
import io.github.centrifugal.centrifuge.PublishResult;
import io.github.centrifugal.centrifuge.StreamPosition;
import io.github.centrifugal.centrifuge.SubscriptionOptions;
import java.util.List;
import java.util.Map;
import org.junit.jupiter.api.Test;

class ChannelsTest extends Scenario {
  @Test
  void publicationsKeepTheirBytesSenderAndTags() throws Exception {
    serve();
    App ann = connect("{'sub':'ann','info':7}", new Options());
    Channel room = login("bob").subscribe("room");
    byte[] bytes = {0, '\n', (byte) 0xff};
    App.<PublishResult>await(done -> ann.sdk.publish("room", bytes, done));
    PublicationEvent first = room.publications.next();
    assertArrayEquals(bytes, first.getData());
    assertEquals(1, first.getOffset());
    assertEquals(ann.id, first.getInfo().getClient());
    assertEquals("7", new String(first.getInfo().getConnInfo(), UTF_8));

    gateway.call("publish", "{'channel':'room','data':2,'tags':{'kind':'even'}}");
    assertEquals(Map.of("kind", "even"), room.publications.next().getTags());
  }

  @Test
  void historyIsReadInPagesInEitherDirection() throws Exception {
    serve();
    gateway.publish("room", "1", "2", "3", "4");
    Channel room = login("ann").subscribe("room");
    HistoryResult top =
        App.await(done -> room.sdk.history(new HistoryOptions.Builder().build(), done));
    assertEquals(4, top.getOffset());
    StreamPosition first = new StreamPosition(1, top.getEpoch());
    assertEquals(List.of(2L, 3L), twoOffsets(room, new HistoryOptions.Builder().withSince(first)));
    assertEquals(List.of(4L, 3L), twoOffsets(room, new HistoryOptions.Builder().withReverse(true)));
  }

  @Test
  void presenceFollowsJoinsAndLeaves() throws Exception {
    serve();
    SubscriptionOptions options = new SubscriptionOptions();
    options.setJoinLeave(true);
    App ann = login("ann");
    Channel room = ann.subscribe("room", options);
    assertEquals(ann.id, room.joins.next());
    App bob = login("bob");
    Channel bobsRoom = bob.subscribe("room");
    assertEquals(bob.id, room.joins.next());
    PresenceResult presence = App.await(room.sdk::presence);
    assertEquals("bob", presence.getClients().get(bob.id).getUser());

    bobsRoom.sdk.unsubscribe();
    assertEquals(bob.id, room.leaves.next());
    assertEquals(1, App.<PresenceStatsResult>await(room.sdk::presenceStats).getNumClients());
  }

  @Test
  void theServerSubscribesAndUnsubscribesClients() throws Exception {
    serve();
    App ann = login("ann");
    gateway.call("subscribe", "{'user':'ann','channel':'news','data':7}");
    assertEquals("7", new String(ann.subscribed.next().getData(), UTF_8));
    gateway.publish("news", "1");
    assertEquals("news 1", ann.publications.next());

    Channel room = ann.subscribe("room");
    gateway.call("unsubscribe", "{'user':'ann'}");
    assertEquals(2000, room.unsubscribed.next());
    assertEquals("news", ann.unsubscribed.next());
  }

  @Test
  void refusedSubscriptionsEnd() throws Exception {
    serve();
    App ann = login("ann");
    assertEquals(102, ann.request("nowhere:room", new SubscriptionOptions()).unsubscribed.next());
    assertEquals(103, ann.request("$private", new SubscriptionOptions()).unsubscribed.next());
  }

  /** The SDK's WebSocket library offers compression by itself. */
  @Test
  void compressionShortensMessagesInBothDirections() throws Exception {
    serve("clients.compression = true");
    App ann = login("ann");
    Channel room = ann.subscribe("room");
    String text = "the same words again ".repeat(2000);
    // The second message fails if either side keeps its context.
    for (int round = 0; round < 2; round++) {
      App.<PublishResult>await(done -> room.sdk.publish(text.getBytes(UTF_8), done));
      room.assertNext(text);
    }
    assertTrue(ann.network.bytesSent.get() < text.length() / 10);
    assertTrue(ann.network.bytesReceived.get() < text.length() / 10);
  }

  private static List<Long> twoOffsets(Channel room, HistoryOptions.Builder options)
      throws Exception {
    HistoryResult page = App.await(done -> room.sdk.history(options.withLimit(2).build(), done));
    return page.getPublications().stream().map(Publication::getOffset).toList();
  }
}
