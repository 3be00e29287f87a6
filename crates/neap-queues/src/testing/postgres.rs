//! A PostgreSQL server from the directory that `NEAP_TEST_POSTGRES` names.
//!
//! The user `postgres` needs no password. Any other does.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Child, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, WaitOptions, geteuid, kill_process, waitpid};
use tempfile::TempDir;
use tokio::runtime::Runtime;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Error, NoTls};

use super::{PARTITIONS, Port, Server};
use crate::{Command, Kind, MAX_BATCH, Record, Settings};

const START_TIMEOUT: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(10);

/// The user and group `nobody`, since PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

#[derive(Debug)]
struct Postgres {
    port: Port,
    home: TempDir,
    process: Mutex<Option<Child>>,
    /// Connections that are kept, since a new one would add milliseconds to each command sent.
    idle: Mutex<Vec<(Runtime, Client)>>,
}

pub(super) fn start() -> Box<dyn Server> {
    let (port, home) = (Port::reserve(), TempDir::new().unwrap());
    if geteuid().is_root() {
        std::os::unix::fs::chown(&home, Some(NOBODY), Some(NOBODY)).unwrap();
    }
    let server = Postgres { port, home, process: Mutex::default(), idle: Mutex::default() };
    let flags =
        ["--username=postgres", "--encoding=UTF8", "--no-locale", "--no-sync", "--auth=trust"];
    assert!(server.program("initdb").args(flags).status().unwrap().success(), "{}", server.log());
    let access = "host all postgres 127.0.0.1/32 trust\nhost all all 127.0.0.1/32 scram-sha-256\n";
    fs::write(server.home.path().join("data/pg_hba.conf"), access).unwrap();
    server.revive();
    Box::new(server)
}

impl Postgres {
    fn program(&self, name: &str) -> process::Command {
        let directory =
            std::env::var_os("NEAP_TEST_POSTGRES").expect("NEAP_TEST_POSTGRES is not set");
        let log =
            File::options().create(true).append(true).open(self.home.path().join("log")).unwrap();
        let mut command = process::Command::new(PathBuf::from(directory).join(name));
        command.current_dir(&self.home).args(["-D", "data"]);
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn log(&self) -> String {
        fs::read_to_string(self.home.path().join("log")).unwrap_or_default()
    }

    fn connect(&self) -> (Runtime, Client) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let start = Instant::now();
        loop {
            match runtime.block_on(tokio_postgres::connect(&self.settings().url, NoTls)) {
                Ok((client, connection)) => {
                    runtime.spawn(connection);
                    return (runtime, client);
                }
                Err(error) if start.elapsed() > START_TIMEOUT => {
                    panic!("PostgreSQL does not serve: {error:?}\n{}", self.log());
                }
                Err(_) => sleep(PAUSE),
            }
        }
    }

    fn with_client<T>(&self, work: impl AsyncFnOnce(&Client) -> Result<T, Error>) -> T {
        let kept = self.idle.lock().pop();
        let kept =
            kept.filter(|(runtime, client)| runtime.block_on(client.check_connection()).is_ok());
        let (runtime, client) = kept.unwrap_or_else(|| self.connect());
        let result = runtime.block_on(work(&client)).unwrap();
        self.idle.lock().push((runtime, client));
        result
    }

    fn execute(&self, statements: &str) {
        self.with_client(async |client| client.batch_execute(statements).await);
    }
}

fn quote(topic: &str) -> String {
    format!("\"{}\"", topic.replace('"', "\"\"").replacen('.', "\".\"", 1))
}

fn partition(key: &str) -> i64 {
    (key.bytes().map(usize::from).sum::<usize>() % PARTITIONS) as i64
}

fn text(payload: &[u8]) -> &str {
    str::from_utf8(payload).unwrap()
}

/// The parent of a process that has not ended.
fn parent(process: Pid) -> Option<Pid> {
    let stat = fs::read_to_string(format!("/proc/{}/stat", process.as_raw_nonzero())).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    fields.next().filter(|state| *state != "Z")?;
    Pid::from_raw(fields.next()?.parse().ok()?)
}

impl Server for Postgres {
    fn settings(&self) -> Settings {
        Settings::new(Kind::Postgres, format!("postgres://postgres@{}/postgres", self.port.address))
    }

    fn create_commands(&self, topic: &str, _: &str) {
        let (table, channel) = (quote(topic), topic.replace('\'', "''"));
        self.execute(&format!(
            "SELECT pg_advisory_xact_lock(0);
            CREATE TABLE {table} (
                id bigserial PRIMARY KEY,
                method text NOT NULL,
                payload jsonb NOT NULL,
                partition bigint NOT NULL DEFAULT 0,
                created_at timestamptz NOT NULL DEFAULT now()
            );
            CREATE INDEX ON {table} (partition, id);
            CREATE OR REPLACE FUNCTION neap_notify() RETURNS trigger LANGUAGE plpgsql
                AS $$ BEGIN PERFORM pg_notify(TG_ARGV[0], ''); RETURN NULL; END $$;
            CREATE TRIGGER neap_notify AFTER INSERT ON {table}
                FOR EACH STATEMENT EXECUTE FUNCTION neap_notify('{channel}');"
        ));
    }

    fn create_records(&self, topic: &str) {
        let columns = "id bigserial PRIMARY KEY, key text NOT NULL, payload jsonb NOT NULL";
        self.execute(&format!("CREATE TABLE {} ({columns})", quote(topic)));
    }

    fn send(&self, topic: &str, commands: &[(String, Command)]) {
        let insert = format!(
            "INSERT INTO {} (method, payload, partition)
            SELECT m, p::jsonb, n FROM unnest($1, $2, $3) AS sent (m, p, n)",
            quote(topic)
        );
        let (methods, payloads, partitions): (Vec<_>, Vec<_>, Vec<_>) = commands
            .iter()
            .map(|(key, it)| (&it.method, text(&it.payload), partition(key)))
            .collect();
        self.with_client(async |client| {
            let texts = Type::TEXT_ARRAY;
            client
                .execute_typed(
                    &insert,
                    &[
                        (&methods, texts.clone()),
                        (&payloads, texts),
                        (&partitions, Type::INT8_ARRAY),
                    ],
                )
                .await
        });
    }

    fn send_malformed(&self, topic: &str, key: &str) {
        self.send(topic, &[(key.into(), Command { method: String::new(), payload: "{}".into() })]);
    }

    fn records(&self, topic: &str) -> Vec<Record> {
        let select = format!("SELECT key, payload::text FROM {} ORDER BY id", quote(topic));
        let rows = self.with_client(async |client| client.query(&select, &[]).await);
        rows.iter()
            .map(|row| Record { key: row.get(0), payload: row.get::<_, String>(1).into() })
            .collect()
    }

    fn count_set_aside(&self, topic: &str, _: &str) -> usize {
        let (schema, name) = topic.split_once('.').unwrap_or(("public", topic));
        let count =
            format!("SELECT count(*) FROM {}.neap_set_aside WHERE outbox = $1", quote(schema));
        self.with_client(async |client| client.query_one(&count, &[&name]).await).get::<_, i64>(0)
            as usize
    }

    fn kill(&self) {
        let Some(mut process) = self.process.lock().take() else { return };
        // Each child has a process group of its own. A server that is stopped makes no new ones.
        let server = Pid::from_child(&process);
        kill_process(server, Signal::STOP).unwrap();
        waitpid(Some(server), WaitOptions::UNTRACED).unwrap();
        let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
        let all = names.filter_map(|name| Pid::from_raw(name.to_str()?.parse().ok()?));
        let children = Vec::from_iter(all.filter(|it| parent(*it) == Some(server)));
        for child in &children {
            kill_process(*child, Signal::KILL).unwrap();
        }
        while children.iter().any(|it| parent(*it).is_some()) {
            sleep(PAUSE);
        }
        process.kill().unwrap();
        process.wait().unwrap();
    }

    fn revive(&self) {
        let mut command = self.program("postgres");
        command.args(["-h", "127.0.0.1", "-p", &self.port.address.port().to_string(), "-k", ""]);
        // A killed server would leave the default kind behind in /dev/shm.
        command.args(["-c", "dynamic_shared_memory_type=mmap"]);
        self.process.lock().get_or_insert_with(|| command.spawn().unwrap());
        self.execute("");
    }

    fn time_reading(&self, topic: &str, _: &str, count: usize) -> Duration {
        let table = quote(topic);
        let select = format!("SELECT id, method, payload::text FROM {table} ORDER BY id LIMIT $1");
        let delete = format!("DELETE FROM {table} WHERE id = ANY ($1)");
        self.with_client(async |client| {
            let (select, delete) = (client.prepare(&select).await?, client.prepare(&delete).await?);
            let (start, mut left) = (Instant::now(), count);
            while left > 0 {
                let rows = client.query(&select, &[&(left.min(MAX_BATCH) as i64)]).await?;
                assert!(!rows.is_empty(), "the outbox has too few commands");
                let ids = Vec::from_iter(rows.iter().map(|row| row.get::<_, i64>(0)));
                client.execute(&delete, &[&ids]).await?;
                left -= ids.len();
            }
            Ok(start.elapsed())
        })
    }

    fn time_writing(&self, topic: &str, records: &[Record], in_flight: usize) -> Duration {
        let insert = format!(
            "INSERT INTO {} (key, payload)
            SELECT k, p::jsonb FROM unnest($1::text[], $2::text[]) AS batch (k, p)",
            quote(topic)
        );
        self.with_client(async |client| {
            let (insert, start) = (client.prepare(&insert).await?, Instant::now());
            for chunk in records.chunks(in_flight) {
                let (keys, payloads): (Vec<_>, Vec<_>) =
                    chunk.iter().map(|it| (&it.key, text(&it.payload))).unzip();
                client.execute(&insert, &[&keys, &payloads]).await?;
            }
            Ok(start.elapsed())
        })
    }
}

impl Drop for Postgres {
    /// On SIGQUIT the server ends its children at once, and frees its shared memory.
    fn drop(&mut self) {
        if let Some(mut process) = self.process.get_mut().take() {
            _ = kill_process(Pid::from_child(&process), Signal::QUIT);
            _ = process.wait();
        }
    }
}
