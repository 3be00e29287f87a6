import static java.nio.charset.StandardCharsets.UTF_8;

import apache.rocketmq.v2.*;
import com.google.gson.Gson;
import com.google.protobuf.ByteString;
import com.google.protobuf.util.Durations;
import io.grpc.ManagedChannel;
import io.grpc.ManagedChannelBuilder;
import io.grpc.Metadata;
import io.grpc.stub.MetadataUtils;
import io.grpc.stub.StreamObserver;
import java.io.*;
import java.net.*;
import java.nio.file.*;
import java.util.*;
import java.util.concurrent.*;
import org.apache.commons.cli.DefaultParser;
import org.apache.commons.cli.Options;
import org.apache.commons.lang3.reflect.FieldUtils;
import org.apache.rocketmq.broker.BrokerController;
import org.apache.rocketmq.broker.BrokerStartup;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.constant.GrpcConstants;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientIDSetter;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.namesrv.NamesrvStartup;
import org.apache.rocketmq.proxy.ProxyStartup;
import org.apache.rocketmq.proxy.config.Configuration;
import org.apache.rocketmq.proxy.config.ConfigurationManager;
import org.apache.rocketmq.proxy.grpc.GrpcServerBuilder;
import org.apache.rocketmq.proxy.grpc.v2.GrpcMessagingApplication;
import org.apache.rocketmq.proxy.processor.DefaultMessagingProcessor;
import org.apache.rocketmq.proxy.service.cert.TlsCertificateManager;
import org.apache.rocketmq.remoting.common.TlsMode;
import org.apache.rocketmq.remoting.netty.TlsSystemConfig;
import org.apache.rocketmq.srvutil.ServerUtil;
import org.apache.rocketmq.store.ha.DefaultHAService;
import org.apache.rocketmq.tools.command.MQAdminStartup;
import org.apache.rocketmq.tools.command.SubCommand;

/**
 * Runs RocketMQ in the working directory, and acts as an operator or a backend when it is asked to.
 * The arguments are the port of the proxy, and the port for those requests.
 */
@SuppressWarnings({"deprecation", "unchecked"})
public final class Server {
  static final class Setup {
    boolean local_mode;
    Integer max_group_bytes;
    String[] identity, user;
  }

  /** One line of JSON. Each of the messages is a key and a body. */
  static final class Request {
    String action, command, topic, group;
    String[][] messages;
    long chunk;
    boolean again;
    int count, inFlight;
  }

  static final String HOST = "127.0.0.1";
  static final Gson GSON = new Gson();

  static int proxyPort;
  static BrokerController broker;
  static DefaultMQProducer producer;
  static DefaultMQPullConsumer reader;

  public static void main(String[] args) {
    var out = System.out;
    System.setOut(System.err);
    try {
      proxyPort = Integer.parseInt(args[0]);
      start(GSON.fromJson(Files.readString(Path.of("options.json")), Setup.class));
      var control = new ServerSocket(Integer.parseInt(args[1]), 0, InetAddress.getByName(HOST));
      var threads = Executors.newCachedThreadPool();
      threads.submit(() -> {
        while (true) {
          var socket = control.accept();
          threads.submit(() -> answer(socket));
        }
      });
      out.println("ready");
      System.in.read();
    } catch (Throwable error) {
      error.printStackTrace();
    }
    Runtime.getRuntime().halt(1);
  }

  static void start(Setup setup) throws Exception {
    // Otherwise the name server and the broker take seconds to make keys for themselves.
    TlsSystemConfig.tlsMode = TlsMode.DISABLED;
    // With the scan, the name server would try to reach itself at the machine's outer address.
    var settings = List.of("bindAddress=" + HOST, "listenPort=0", "scanAvailableNameSrv=false");
    Files.write(Path.of("namesrv.conf"), settings);
    var names = NamesrvStartup.main0(new String[] {"-c", "namesrv.conf"});
    var address = HOST + ":" + names.getNettyServerConfig().getListenPort();
    System.setProperty("rocketmq.namesrv.addr", address);
    startBroker(setup);
    // A broker that has not found the name server yet would try again only after ten seconds.
    while (names.getRouteInfoManager().pickupTopicRouteData("DefaultCluster") == null) {
      Thread.sleep(20);
      broker.registerBrokerAll(true, false, true);
    }
    startProxy(setup);

    MQAdminStartup.initCommand();
    producer = new DefaultMQProducer("backend");
    producer.setSendMsgTimeout(60_000);
    producer.start();
    reader = new DefaultMQPullConsumer("TOOLS_CONSUMER");
    reader.start();
  }

  static void startBroker(Setup setup) throws Exception {
    var settings = Files.readString(Path.of("broker.conf"));
    if (setup.user != null) {
      var user = GSON.toJson(Map.of("username", setup.user[0], "password", setup.user[1]));
      settings += "initAuthenticationUser=" + user + "\nauthenticationMetadataProvider="
          + "org.apache.rocketmq.auth.authentication.provider."
          + "LocalAuthenticationMetadataProvider\n";
    }
    Files.writeString(Path.of("complete.conf"), settings);
    broker = BrokerStartup.createBrokerController(new String[] {"-c", "complete.conf"});
    // No setting keeps the port for replicas from listening on every address.
    var replication = new DefaultHAService() {
      @Override
      public void start() throws Exception {
        var acceptor = FieldUtils.readField(this, "acceptSocketService", true);
        var address = new InetSocketAddress(HOST, 0);
        FieldUtils.writeField(acceptor, "socketAddressListen", address, true);
        super.start();
      }
    };
    FieldUtils.writeField(broker.getMessageStore(), "haService", replication, true);
    broker.start();
  }

  /** RocketMQ's own launcher listens on every address, and also for the remoting protocol. */
  static void startProxy(Setup setup) throws Exception {
    var settings = new HashMap<String, Object>();
    settings.put("grpcServerPort", proxyPort);
    settings.put("localServeAddr", HOST);
    settings.put("proxyMode", setup.local_mode ? "LOCAL" : "CLUSTER");
    settings.put("rocketmqMQClientNum", 1);
    // It saves the most in cluster mode, and so the tests see it both on and off.
    settings.put("enableBatchAck", !setup.local_mode);
    if (setup.max_group_bytes != null) {
      settings.put("maxMessageGroupSize", setup.max_group_bytes);
    }
    if (setup.identity != null) {
      TlsSystemConfig.tlsMode = TlsMode.PERMISSIVE;
      settings.put("tlsTestModeEnable", false);
      settings.put("tlsCertPath", setup.identity[0]);
      settings.put("tlsKeyPath", setup.identity[1]);
    }
    if (setup.user != null) {
      settings.put("authenticationEnabled", true);
      settings.put("authenticationMetadataProvider",
          "org.apache.rocketmq.proxy.auth.ProxyAuthenticationMetadataProvider");
    }
    Files.writeString(Path.of("proxy.json"), GSON.toJson(settings));
    System.setProperty(Configuration.CONFIG_PATH_PROPERTY, "proxy.json");
    ConfigurationManager.initEnv();
    ConfigurationManager.initConfig();

    var processor = setup.local_mode
        ? DefaultMessagingProcessor.createForLocalMode(broker)
        : DefaultMessagingProcessor.createForClusterMode();
    var service = GrpcMessagingApplication.create(processor);
    var executor = ProxyStartup.createServerExecutor();
    var builder = GrpcServerBuilder.newBuilder(executor, proxyPort, new TlsCertificateManager());
    var netty = FieldUtils.readField(builder, "serverBuilder", true);
    var addresses = (List<SocketAddress>) FieldUtils.readField(netty, "listenAddresses", true);
    addresses.set(0, new InetSocketAddress(HOST, proxyPort));
    processor.start();
    service.start();
    builder.addService(service).configInterceptor().build().start();
  }

  static Void answer(Socket socket) throws IOException {
    try (socket) {
      var input = new BufferedReader(new InputStreamReader(socket.getInputStream(), UTF_8));
      var answer = new HashMap<String, Object>();
      try {
        answer.put("result", run(GSON.fromJson(input.readLine(), Request.class)));
      } catch (Throwable error) {
        error.printStackTrace();
        answer.put("error", error.toString());
      }
      socket.getOutputStream().write(GSON.toJson(answer).getBytes(UTF_8));
    }
    return null;
  }

  static Object run(Request request) throws Exception {
    return switch (request.action) {
      case "admin" -> admin(request.command.split(" "));
      case "send" -> send(request);
      case "read" -> read(request.topic);
      case "timeReading" -> timeReading(request);
      case "timeWriting" -> timeWriting(request);
      default -> throw new IllegalArgumentException(request.action);
    };
  }

  /** The main function of mqadmin would only print a failure. */
  static synchronized Void admin(String[] words) throws Exception {
    var all =
        (List<SubCommand>) FieldUtils.readStaticField(MQAdminStartup.class, "SUB_COMMANDS", true);
    var command = all.stream().filter(it -> it.commandName().equals(words[0])).findAny().get();
    var options = ServerUtil.buildCommandlineOptions(new Options());
    command.buildCommandlineOptions(options);
    var task = new FutureTask<Void>(() -> {
      command.execute(new DefaultParser().parse(options, words), options, null);
      return null;
    });
    var thread = new Thread(task);
    // At its end, the command's client would wait up to three seconds for an idle thread.
    for (thread.start(); thread.isAlive(); thread.join(20)) {
      if (Arrays.toString(thread.getStackTrace()).contains("NettyRemotingClient.shutdown")) {
        thread.interrupt();
      }
    }
    return task.get();
  }

  static List<MessageQueue> queues(String topic) {
    var config = broker.getTopicConfigManager().selectTopicConfig(topic);
    var queues = new ArrayList<MessageQueue>();
    while (config != null && queues.size() < config.getReadQueueNums()) {
      queues.add(new MessageQueue(topic, broker.getBrokerConfig().getBrokerName(), queues.size()));
    }
    return queues;
  }

  /** Each message tells its place among all that were sent, so a second attempt can skip it. */
  static Void send(Request request) throws Exception {
    var queues = queues(request.topic);
    check(!queues.isEmpty(), "there is no such topic");
    for (var queue : queues) {
      long stored = request.again ? lastPlace(queue) : -1;
      var batch = new ArrayList<Message>();
      for (int index = 0; index < request.messages.length; index++) {
        var entry = request.messages[index];
        long place = request.chunk << 32 | index;
        int id = Math.floorMod(entry[0].hashCode(), queues.size());
        if (id == queue.getQueueId() && place > stored) {
          var message = new Message(request.topic, entry[1].getBytes(UTF_8));
          message.putUserProperty("place", Long.toString(place));
          batch.add(message);
        }
      }
      if (!batch.isEmpty()) {
        // The client compresses a large message only when it is sent alone.
        var result =
            batch.size() == 1 ? producer.send(batch.get(0), queue) : producer.send(batch, queue);
        check(result.getSendStatus() == SendStatus.SEND_OK, result);
      }
    }
    awaitQueues();
    return null;
  }

  /** A stored message reaches its queue a moment later. */
  static void awaitQueues() throws InterruptedException {
    while (broker.getMessageStore().dispatchBehindBytes() > 0) {
      Thread.sleep(1);
    }
  }

  static long lastPlace(MessageQueue queue) throws Exception {
    long end = reader.maxOffset(queue);
    return end == 0 ? -1 : Long.parseLong(pull(queue, end - 1).get(0).getUserProperty("place"));
  }

  static List<MessageExt> pull(MessageQueue queue, long offset) throws Exception {
    var found = reader.pull(queue, "*", offset, 32).getMsgFoundList();
    return found == null ? List.of() : found;
  }

  static List<String[]> read(String topic) throws Exception {
    awaitQueues();
    var all = new ArrayList<String[]>();
    for (var queue : queues(topic)) {
      for (long offset = 0, end = reader.maxOffset(queue); offset < end; ) {
        for (var message : pull(queue, offset)) {
          var key = Objects.requireNonNullElse(message.getUserProperty("key"), "");
          all.add(new String[] {key, new String(message.getBody(), UTF_8)});
          offset = message.getQueueOffset() + 1;
        }
      }
    }
    return all;
  }

  static ManagedChannel connect() {
    var headers = new Metadata();
    headers.put(GrpcConstants.CLIENT_ID, UUID.randomUUID().toString());
    headers.put(GrpcConstants.LANGUAGE, "JAVA");
    var interceptor = MetadataUtils.newAttachHeadersInterceptor(headers);
    var builder = ManagedChannelBuilder.forAddress(HOST, proxyPort).usePlaintext();
    return builder.intercept(interceptor).build();
  }

  /** It makes the calls that a simple consumer of RocketMQ's gRPC clients makes. */
  static long timeReading(Request request) throws Exception {
    var channel = connect();
    try {
      var topic = Resource.newBuilder().setName(request.topic);
      var group = Resource.newBuilder().setName(request.group);
      var announced = new CompletableFuture<TelemetryCommand>();
      var settings = Settings.newBuilder().setClientType(ClientType.SIMPLE_CONSUMER);
      settings.getSubscriptionBuilder().setGroup(group);
      var telemetry = MessagingServiceGrpc.newStub(channel).telemetry(new StreamObserver<>() {
        public void onNext(TelemetryCommand command) { announced.complete(command); }
        public void onError(Throwable error) { announced.completeExceptionally(error); }
        public void onCompleted() {}
      });
      telemetry.onNext(TelemetryCommand.newBuilder().setSettings(settings).build());
      announced.get(60, TimeUnit.SECONDS);
      telemetry.onCompleted();

      var receive = ReceiveMessageRequest.newBuilder().setGroup(group).setBatchSize(32);
      receive.setInvisibleDuration(Durations.fromSeconds(10));
      receive.setLongPollingTimeout(Durations.fromSeconds(20));
      receive.getMessageQueueBuilder().setTopic(topic);
      receive.getFilterExpressionBuilder().setType(FilterType.TAG).setExpression("*");
      long start = System.nanoTime(), lastHeartbeat = start;
      for (int count = 0; count < request.count; ) {
        var stub =
            MessagingServiceGrpc.newBlockingStub(channel).withDeadlineAfter(60, TimeUnit.SECONDS);
        var ack = AckMessageRequest.newBuilder().setGroup(group).setTopic(topic);
        stub.receiveMessage(receive.build()).forEachRemaining(item -> {
          check(!item.hasStatus() || item.getStatus().getCode() == Code.OK, item);
          if (item.hasMessage()) {
            var properties = item.getMessage().getSystemProperties();
            ack.addEntriesBuilder()
                .setMessageId(properties.getMessageId())
                .setReceiptHandle(properties.getReceiptHandle());
          }
        });
        var status = stub.ackMessage(ack.build()).getStatus();
        check(status.getCode() == Code.OK, status);
        count += ack.getEntriesCount();
        if (System.nanoTime() - lastHeartbeat > TimeUnit.SECONDS.toNanos(10)) {
          stub.heartbeat(HeartbeatRequest.newBuilder().setGroup(group).build());
          lastHeartbeat = System.nanoTime();
        }
      }
      return System.nanoTime() - start;
    } finally {
      channel.shutdownNow();
    }
  }

  /** It does not wait for a key's earlier messages, so it keeps no order. */
  static long timeWriting(Request request) throws Exception {
    var channel = connect();
    try {
      var stub = MessagingServiceGrpc.newFutureStub(channel);
      var waiting = new ArrayDeque<Future<SendMessageResponse>>();
      long start = System.nanoTime();
      for (int index = 0; index < request.messages.length || !waiting.isEmpty(); ) {
        if (index == request.messages.length || waiting.size() == request.inFlight) {
          var status = waiting.remove().get(60, TimeUnit.SECONDS).getStatus();
          check(status.getCode() == Code.OK, status);
          continue;
        }
        var entry = request.messages[index++];
        var send = SendMessageRequest.newBuilder();
        var message = send.addMessagesBuilder().setBody(ByteString.copyFromUtf8(entry[1]));
        message.putUserProperties("key", entry[0]);
        message.getTopicBuilder().setName(request.topic);
        message.getSystemPropertiesBuilder()
            .setMessageId(MessageClientIDSetter.createUniqID())
            .setMessageGroup(entry[0]);
        waiting.add(stub.sendMessage(send.build()));
      }
      return System.nanoTime() - start;
    } finally {
      channel.shutdownNow();
    }
  }

  static void check(boolean isGood, Object cause) {
    if (!isGood) {
      throw new IllegalStateException(cause.toString());
    }
  }
}
