//! A publication's way from the API to its subscribers' sockets.

use std::net::TcpStream;

use criterion::{Criterion, Throughput};
use neap_gateway::Gateway;
use serde_json::{Value, json};
use tungstenite::{Message, WebSocket};

const SUBSCRIBERS: usize = 100;

fn main() -> anyhow::Result<()> {
    let home = tempfile::tempdir()?;
    let settings = format!(
        "threads = 1
        data_dir = {:?}
        listeners = [{{ address = '127.0.0.1:0' }}]
        api.address = '127.0.0.1:0'
        clients.ping_interval = '1h'
        channels.default.join_leave = false",
        home.path()
    );
    let gateway = Gateway::builder().dev().settings(settings).start()?;
    let mut audience: Vec<_> = (0..SUBSCRIBERS).map(|_| subscribe(&gateway)).collect();
    let http = reqwest::blocking::Client::builder().no_proxy().build()?;
    let call = |method: &str, body: &Value| {
        let request = http.post(format!("http://{}/api/{method}", gateway.api_addr()));
        let answer = request.header("X-API-Key", "neap-dev").json(body).send().unwrap().text();
        assert!(answer.unwrap().contains("offset"));
    };

    let mut criterion = Criterion::default().configure_from_args();
    let publication = |channel| json!({ "channel": channel, "data": "x".repeat(126) });
    criterion.bench_function("publish", |it| it.iter(|| call("publish", &publication("#ann"))));
    let mut group = criterion.benchmark_group("fan-out");
    for burst in [1, 16] {
        let commands = vec![json!({ "publish": publication("all") }); burst];
        let batch = json!({ "parallel": true, "commands": commands });
        group.throughput(Throughput::Elements((burst * SUBSCRIBERS) as u64));
        group.bench_function(format!("burst of {burst}"), |it| {
            it.iter(|| {
                call("batch", &batch);
                audience.iter_mut().for_each(|socket| receive(socket, burst));
            });
        });
    }
    group.finish();
    criterion.final_summary();
    Ok(())
}

fn subscribe(gateway: &Gateway) -> WebSocket<TcpStream> {
    let stream = TcpStream::connect(gateway.local_addrs()[0]).unwrap();
    let mut socket = tungstenite::client("ws://localhost/connection/websocket", stream).unwrap().0;
    let commands =
        [json!({"id": 1, "connect": {}}), json!({"id": 2, "subscribe": {"channel": "all"}})];
    commands.iter().for_each(|command| socket.send(Message::text(command.to_string())).unwrap());
    receive(&mut socket, commands.len());
    socket
}

fn receive(socket: &mut WebSocket<TcpStream>, mut lines: usize) {
    while lines > 0 {
        lines -= socket.read().unwrap().to_text().unwrap().lines().count();
    }
}
