import io.netty.bootstrap.ServerBootstrap;
import io.netty.channel.Channel;
import io.netty.channel.ChannelHandlerContext;
import io.netty.channel.ChannelInboundHandlerAdapter;
import io.netty.channel.ChannelInitializer;
import io.netty.channel.ChannelOption;
import io.netty.channel.EventLoop;
import io.netty.channel.EventLoopGroup;
import io.netty.channel.MultiThreadIoEventLoopGroup;
import io.netty.channel.epoll.EpollIoHandler;
import io.netty.channel.epoll.EpollServerSocketChannel;
import io.netty.channel.uring.IoUring;
import io.netty.channel.uring.IoUringAdaptiveBufferRingAllocator;
import io.netty.channel.uring.IoUringBufferRingConfig;
import io.netty.channel.uring.IoUringChannelOption;
import io.netty.channel.uring.IoUringIoHandler;
import io.netty.channel.uring.IoUringIoHandlerConfig;
import io.netty.channel.uring.IoUringServerSocketChannel;
import io.netty.handler.codec.LengthFieldBasedFrameDecoder;
import io.netty.handler.codec.LengthFieldPrepender;
import java.io.DataInputStream;
import java.net.InetAddress;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.ByteBuffer;

/** Netty's side of the echo and task benchmarks, on one event loop. */
public final class Peer {
  private static final int MAX_FRAME = 4 + 128 * 1024;
  private static final short BUFFER_GROUP = 0;

  /** Only the loop's thread uses it. */
  private static long sum;

  /** Serves the work that the second argument names, on the transport that the first names. */
  public static void main(String[] args) throws Exception {
    ServerBootstrap server = args[0].equals("netty-io-uring") ? onIoUring() : onEpoll();
    if (args[1].equals("tasks")) {
      serveTasks(server.config().group().next());
    } else {
      serveEcho(server);
    }
  }

  private static ServerBootstrap onEpoll() {
    EventLoopGroup group = new MultiThreadIoEventLoopGroup(1, EpollIoHandler.newFactory());
    return new ServerBootstrap().group(group).channel(EpollServerSocketChannel.class);
  }

  /** A ring of buffers lets Netty use multishot receives. */
  private static ServerBootstrap onIoUring() {
    if (!IoUring.isAvailable() || !IoUring.isRegisterBufferRingSupported()) {
      System.out.println("no io_uring with buffer rings: " + IoUring.unavailabilityCause());
      System.exit(1);
    }
    IoUringBufferRingConfig buffers =
        IoUringBufferRingConfig.builder()
            .bufferGroupId(BUFFER_GROUP)
            .bufferRingSize((short) 1024)
            .batchSize(512)
            .allocator(new IoUringAdaptiveBufferRingAllocator())
            .build();
    IoUringIoHandlerConfig ring = new IoUringIoHandlerConfig().setBufferRingConfig(buffers);
    return new ServerBootstrap()
        .group(new MultiThreadIoEventLoopGroup(1, IoUringIoHandler.newFactory(ring)))
        .channel(IoUringServerSocketChannel.class)
        .childOption(IoUringChannelOption.IO_URING_BUFFER_GROUP_ID, BUFFER_GROUP);
  }

  private static void serveEcho(ServerBootstrap server) throws InterruptedException {
    ChannelInitializer<Channel> pipeline =
        new ChannelInitializer<>() {
          @Override
          protected void initChannel(Channel channel) {
            channel.pipeline().addLast(new LengthFieldBasedFrameDecoder(MAX_FRAME, 0, 4, 0, 4));
            channel.pipeline().addLast(new LengthFieldPrepender(4), new Echo());
          }
        };
    Channel listener =
        server
            .childOption(ChannelOption.TCP_NODELAY, true)
            .childHandler(pipeline)
            .bind(InetAddress.getLoopbackAddress(), 0)
            .sync()
            .channel();
    announce(((InetSocketAddress) listener.localAddress()).getPort());
  }

  private static void serveTasks(EventLoop loop) throws Exception {
    try (ServerSocket listener = new ServerSocket(0, 1, InetAddress.getLoopbackAddress())) {
      announce(listener.getLocalPort());
      Socket client = listener.accept();
      DataInputStream counts = new DataInputStream(client.getInputStream());
      while (true) {
        submit(loop, counts.readLong());
        long total = loop.submit(Peer::takeSum).get();
        client.getOutputStream().write(ByteBuffer.allocate(8).putLong(total).array());
      }
    }
  }

  private static void submit(EventLoop loop, long count) {
    for (long serial = 0; serial < count; serial++) {
      long first = serial;
      long second = serial + 1;
      long third = serial + 2;
      long fourth = serial + 3;
      loop.execute(() -> sum += first + second + third + fourth);
    }
  }

  private static long takeSum() {
    long total = sum;
    sum = 0;
    return total;
  }

  private static void announce(int port) {
    System.out.println("listening on 127.0.0.1:" + port);
  }

  private static final class Echo extends ChannelInboundHandlerAdapter {
    @Override
    public void channelRead(ChannelHandlerContext context, Object body) {
      context.write(body, context.voidPromise());
    }

    @Override
    public void channelReadComplete(ChannelHandlerContext context) {
      context.flush();
    }

    @Override
    public void exceptionCaught(ChannelHandlerContext context, Throwable cause) {
      context.close();
    }
  }
}
