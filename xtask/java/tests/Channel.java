import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;

import io.github.centrifugal.centrifuge.JoinEvent;
import io.github.centrifugal.centrifuge.LeaveEvent;
import io.github.centrifugal.centrifuge.PublicationEvent;
import io.github.centrifugal.centrifuge.SubscribedEvent;
import io.github.centrifugal.centrifuge.Subscription;
import io.github.centrifugal.centrifuge.SubscriptionEventListener;
import io.github.centrifugal.centrifuge.UnsubscribedEvent;

/** A subscription that the client has made, with its events. */
final class Channel extends SubscriptionEventListener {
  final Inbox<SubscribedEvent> subscribed = new Inbox<>();
  final Inbox<Integer> unsubscribed = new Inbox<>();
  final Inbox<PublicationEvent> publications = new Inbox<>();
  final Inbox<String> joins = new Inbox<>();
  final Inbox<String> leaves = new Inbox<>();
  Subscription sdk;

  /** Fails unless the next publications have these payloads. */
  void assertNext(String... payloads) throws InterruptedException {
    for (String data : payloads) {
      assertEquals(data, new String(publications.next().getData(), UTF_8));
    }
  }

  @Override
  public void onSubscribed(Subscription subscription, SubscribedEvent event) {
    subscribed.push(event);
  }

  @Override
  public void onUnsubscribed(Subscription subscription, UnsubscribedEvent event) {
    unsubscribed.push(event.getCode());
  }

  @Override
  public void onPublication(Subscription subscription, PublicationEvent event) {
    publications.push(event);
  }

  @Override
  public void onJoin(Subscription subscription, JoinEvent event) {
    joins.push(event.getInfo().getClient());
  }

  @Override
  public void onLeave(Subscription subscription, LeaveEvent event) {
    leaves.push(event.getInfo().getClient());
  }
}
