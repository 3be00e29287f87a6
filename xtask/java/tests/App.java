import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.github.centrifugal.centrifuge.Client;
import io.github.centrifugal.centrifuge.ConnectedEvent;
import io.github.centrifugal.centrifuge.ConnectingEvent;
import io.github.centrifugal.centrifuge.DisconnectedEvent;
import io.github.centrifugal.centrifuge.EventListener;
import io.github.centrifugal.centrifuge.Options;
import io.github.centrifugal.centrifuge.PresenceStatsResult;
import io.github.centrifugal.centrifuge.ResultCallback;
import io.github.centrifugal.centrifuge.ServerPublicationEvent;
import io.github.centrifugal.centrifuge.ServerSubscribedEvent;
import io.github.centrifugal.centrifuge.ServerUnsubscribedEvent;
import io.github.centrifugal.centrifuge.SubscriptionOptions;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;

/** A client with its events. Those about channels are for server-side subscriptions. */
final class App extends EventListener {
  final Inbox<Integer> connecting = new Inbox<>();
  final Inbox<String> connected = new Inbox<>();
  final Inbox<Integer> disconnected = new Inbox<>();
  final Inbox<ServerSubscribedEvent> subscribed = new Inbox<>();
  final Inbox<String> unsubscribed = new Inbox<>();
  final Inbox<String> publications = new Inbox<>();
  final Network network;
  final Client sdk;
  String id;

  App(Gateway gateway, Options options) throws Exception {
    options.setTimeout(Inbox.PATIENCE_MS);
    options.setMinReconnectDelay(50);
    options.setMaxReconnectDelay(500);
    network = new Network(gateway);
    sdk = new Client(network.url(), options, this);
  }

  /** Waits for the result of one of the SDK's calls. */
  static <T> T await(Consumer<ResultCallback<T>> call) throws Exception {
    CompletableFuture<T> outcome = new CompletableFuture<>();
    call.accept(
        (error, result) -> {
          if (error == null) {
            outcome.complete(result);
          } else {
            outcome.completeExceptionally(error);
          }
        });
    return outcome.get(Inbox.PATIENCE_MS, TimeUnit.MILLISECONDS);
  }

  /** Starts to subscribe. */
  Channel request(String name, SubscriptionOptions options) throws Exception {
    Channel channel = new Channel();
    channel.sdk = sdk.newSubscription(name, options, channel);
    channel.sdk.subscribe();
    return channel;
  }

  Channel subscribe(String name, SubscriptionOptions options) throws Exception {
    Channel channel = request(name, options);
    channel.subscribed.next();
    return channel;
  }

  Channel subscribe(String name) throws Exception {
    return subscribe(name, new SubscriptionOptions());
  }

  /** Cuts the connection, and lets the SDK return once the action is done. */
  void offline(Network.Action meanwhile) throws Exception {
    network.holdDuring(
        () -> {
          network.cut();
          connecting.next();
          meanwhile.run();
        });
    id = connected.next();
  }

  /** Fails unless the first connection still answers. */
  void assertUndisturbed() throws Exception {
    App.<PresenceStatsResult>await(done -> sdk.presenceStats("any", done));
    assertTrue(connecting.isEmpty() && disconnected.isEmpty(), "the connection has ended");
  }

  @Override
  public void onConnecting(Client client, ConnectingEvent event) {
    connecting.push(event.getCode());
  }

  @Override
  public void onConnected(Client client, ConnectedEvent event) {
    connected.push(event.getClient());
  }

  @Override
  public void onDisconnected(Client client, DisconnectedEvent event) {
    disconnected.push(event.getCode());
  }

  @Override
  public void onSubscribed(Client client, ServerSubscribedEvent event) {
    subscribed.push(event);
  }

  @Override
  public void onUnsubscribed(Client client, ServerUnsubscribedEvent event) {
    unsubscribed.push(event.getChannel());
  }

  @Override
  public void onPublication(Client client, ServerPublicationEvent event) {
    publications.push(event.getChannel() + " " + new String(event.getData(), UTF_8));
  }
}
