//! What is particular to PostgreSQL.

mod real_queues {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
    use std::path::Path;
    use std::time::{Duration, Instant};

    use neap_queues::{
        Kind, Outcome, Subscription, WriteError, check_source, open_sink, open_source,
    };
    use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

    use crate::pki;
    use crate::queue::{self, Queue, SECRET, TIMEOUT, assert_fails, numbers, places, record};

    /// A session of a backend or an operator.
    struct Session<'a>(&'a Queue, Client);

    impl<'a> Session<'a> {
        fn new(queue: &'a Queue) -> Self {
            let url = queue.server.settings().url;
            let (client, connection) =
                queue.runtime.block_on(tokio_postgres::connect(&url, NoTls)).unwrap();
            queue.runtime.spawn(connection);
            Self(queue, client)
        }

        /// Returns the first value of each row.
        fn run(&self, statements: &str) -> Vec<String> {
            let replies = self.0.runtime.block_on(self.1.simple_query(statements)).unwrap();
            let values = replies.iter().filter_map(|reply| match reply {
                SimpleQueryMessage::Row(row) => row.get(0).map(String::from),
                _ => None,
            });
            values.collect()
        }

        /// Inserts a command for each row of a query, which gives its number and its partition.
        fn insert(&self, rows: &str) {
            self.run(&format!(
                "INSERT INTO commands (method, payload, partition)
                SELECT 'publish', to_jsonb(n), p FROM ({rows}) sent (n, p)"
            ));
        }
    }

    fn run(queue: &Queue, statements: &str) -> Vec<String> {
        Session::new(queue).run(statements)
    }

    #[test]
    fn a_row_that_commits_late_comes_with_a_higher_sequence() {
        let queue = Queue::start(Kind::Postgres);
        let (late, mut source) = (Session::new(&queue), queue.open());
        late.run("BEGIN");
        late.insert("VALUES (1, 0)");
        queue.send([2, 3]);
        let first = queue.run_batch(&mut *source);
        // The sequence must grow even if the server's clock goes back.
        run(&queue, "UPDATE neap_claims SET first_sequence = first_sequence + 1e12");
        late.run("COMMIT");
        let second = queue.run_batch(&mut *source);
        assert_eq!((numbers(&first), numbers(&second)), (vec![2, 3], vec![1]));
        assert_eq!(second[0].sequence, first[1].sequence + 1_000_000_000_001);
    }

    #[test]
    fn a_row_that_commits_between_a_crash_and_the_repeat_comes_after_the_repeat() {
        let queue = Queue::start(Kind::Postgres);
        let (late, mut crashing) = (Session::new(&queue), queue.open());
        late.run("BEGIN");
        late.insert("VALUES (1, 0)");
        queue.send([2, 3]);
        let first = queue.next_batch(&mut *crashing);
        drop(crashing);
        late.run("COMMIT");

        let mut source = queue.open();
        let again = queue.run_batch(&mut *source);
        assert_eq!((numbers(&again), places(&again)), (vec![2, 3], places(&first)));
        let last = queue.run_batch(&mut *source);
        assert_eq!(numbers(&last), [1]);
        assert!(last[0].sequence > again[1].sequence);
    }

    #[test]
    fn rows_or_claims_that_an_operator_deletes_disturb_no_sequence() {
        let queue = Queue::start(Kind::Postgres);
        queue.send(1..=4);
        let first = queue.next_batch(&mut *queue.open());
        run(&queue, "DELETE FROM commands WHERE id IN (1, 3)");
        let again = queue.next_batch(&mut *queue.open());
        assert_eq!(places(&again), places(&[first[1].clone(), first[3].clone()]));

        let mut last = first[3].sequence;
        for (number, table) in [(5, "commands"), (6, "neap_claims")] {
            run(&queue, &format!("DELETE FROM {table}"));
            queue.send([number]);
            let batch = queue.run_batch(&mut *queue.open());
            assert_eq!(numbers(&batch), [number]);
            assert!(std::mem::replace(&mut last, batch[0].sequence) < batch[0].sequence);
        }
    }

    #[test]
    fn a_member_whose_session_was_ended_acknowledges_nothing() {
        let queue = Queue::start(Kind::Postgres);
        let (mut first, mut second) = (queue.open(), queue.open());
        queue.send([1]);
        let batch = queue.next_batch(&mut *first);
        assert!(queue.runtime.block_on(second.receive()).unwrap().is_empty());
        run(&queue, "SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory'");
        assert_eq!(places(&queue.next_batch(&mut *second)), places(&batch));
        assert_fails(queue.runtime.block_on(first.acknowledge(&[Outcome::Done])), "administrator");
        assert_eq!(queue.runtime.block_on(second.lag()).unwrap(), Some(1));
    }

    #[test]
    fn members_share_a_backlog_and_each_partition_gets_its_turn() {
        let queue = Queue::start(Kind::Postgres);
        let partitions = [i64::MIN, 7, i64::MAX].map(|it| it.to_string());
        let list = partitions.join(",");
        Session::new(&queue).insert(&format!(
            "SELECT * FROM generate_series(1, 3000) n, unnest('{{{list}}}'::bigint[]) p"
        ));
        let (mut first, mut second) = (queue.open(), queue.open());
        assert_eq!(*queue.next_batch(&mut *first)[999].partition, partitions[0]);
        for turn in [1, 2, 1, 2] {
            assert_eq!(*queue.run_batch(&mut *second)[999].partition, partitions[turn]);
        }
    }

    #[test]
    fn a_batch_reads_little_of_a_backlog_that_came_after_the_statistics() {
        let queue = Queue::start(Kind::Postgres);
        let operator = Session::new(&queue);
        operator.run("ALTER TABLE commands SET (autovacuum_enabled = off); ANALYZE commands");
        let mut source = queue.open();
        queue.send([0]);
        queue.run_batch(&mut *source);
        operator.insert("SELECT n, CASE WHEN n > 99000 THEN n % 100 ELSE 100 END FROM generate_series(1, 100000) n");
        let counts = [(); 3].map(|()| queue.run_batch(&mut *source).len());
        assert_eq!(counts, [640, 1000, 1000]);
        assert!(queue.runtime.block_on(source.lag()).unwrap() >= Some(10_000));
        drop(source);

        // A session reports its statistics when it ends, if not before.
        let start = Instant::now();
        while operator.run("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'neap'")
            != ["0"]
        {
            assert!(start.elapsed() < TIMEOUT);
        }
        let read = operator.run(
            "SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relid = t.relid)
            FROM pg_stat_user_tables t WHERE relname = 'commands'",
        );
        assert!((10_000..40_000).contains(&read[0].parse::<u64>().unwrap()), "{read:?}");
    }

    #[test]
    fn a_notification_wakes_a_member_sooner_than_its_polling() {
        let queue = Queue::start(Kind::Postgres);
        let (backend, mut source) = (Session::new(&queue), queue.open());
        let mut shortest_of = |rounds| {
            let times = (0..rounds).map(|_| {
                // The pause lets the member find the outbox empty first.
                let insert = "SELECT pg_sleep(0.03); INSERT INTO commands (method, payload) VALUES ('publish', '1')";
                let (start, both) = (Instant::now(), futures::future::join(source.receive(), backend.1.batch_execute(insert)));
                assert_eq!(numbers(&queue.runtime.block_on(both).0.unwrap()), [1]);
                let time = start.elapsed();
                queue.runtime.block_on(source.acknowledge(&[Outcome::Done])).unwrap();
                time
            });
            times.min().unwrap()
        };
        assert!(shortest_of(10) < Duration::from_millis(300));
        backend.run("DROP TRIGGER neap_notify ON commands");
        shortest_of(1);
    }

    #[test]
    fn a_row_is_moved_aside_with_its_cause_whatever_its_table_is_called() {
        let mut queue = Queue::start(Kind::Postgres);
        let topic = r#"My App.Out"box'\ $$"#;
        run(&queue, r#"CREATE SCHEMA "My App""#);
        queue.server.create_commands(topic, "");
        queue.subscription = Subscription::new(topic, "");
        queue.send([1, 2]);
        let mut source = queue.open();
        queue.next_batch(&mut *source);
        let outcomes = [Outcome::Done, Outcome::SetAside("a\0b".into())];
        queue.runtime.block_on(source.acknowledge(&outcomes)).unwrap();
        let kept = run(
            &queue,
            r#"SELECT concat_ws(' ', id, method, payload, cause) FROM "My App".neap_set_aside"#,
        );
        assert_eq!(kept, ["2 publish 2 a\u{fffd}b"]);
        assert_eq!(queue.server.count_set_aside(topic, ""), 1);
        assert_eq!(queue.runtime.block_on(source.lag()).unwrap(), Some(0));

        let topic = format!("{topic}2");
        queue.server.create_records(&topic);
        let mut sink = queue.runtime.block_on(open_sink(&queue.settings, &topic)).unwrap();
        let results = queue.runtime.block_on(sink.write(&[record("", "{"), record("", "1")]));
        assert!(matches!(results[..], [Err(WriteError::Refused(_)), Ok(())]), "{results:?}");
    }

    #[test]
    fn refused_records_leave_the_others_to_one_transaction() {
        let queue = Queue::start(Kind::Postgres);
        run(
            &queue,
            "ALTER TABLE records ADD CHECK (key <> 'bad'), ADD made_by bigint DEFAULT txid_current()",
        );
        let deep = "[".repeat(100_000) + &"]".repeat(100_000);
        let bad = [
            ("bad", "1"),
            ("a\0", "1"),
            ("", r#""\\\u0000""#),
            ("", r#""\ud800""#),
            ("", "1e999999"),
            ("", &deep),
        ];
        let is_bad = |index: usize| index % 97 < 2 || index == 999;
        let records = Vec::from_iter((0..1000).map(|index| match bad[index % bad.len()] {
            (key, payload) if is_bad(index) => record(key, payload),
            _ => record("NULL", &format!(r#""{index} \\u0000 {{,\"""#)),
        }));
        let mut stored = Vec::new();
        for (index, result) in queue.write(&records).into_iter().enumerate() {
            match result {
                Ok(()) if !is_bad(index) => stored.push(records[index].clone()),
                Err(WriteError::Refused(_)) if is_bad(index) => {}
                other => panic!("{index}: {other:?}"),
            }
        }
        assert_eq!(queue.server.records("records"), stored);
        assert_eq!(run(&queue, "SELECT count(DISTINCT made_by) FROM records"), ["1"]);
    }

    #[test]
    fn json_and_text_columns_keep_a_payload_as_it_is() {
        let queue = Queue::start(Kind::Postgres);
        for kind in ["json", "text"] {
            run(
                &queue,
                &format!("TRUNCATE records; ALTER TABLE records ALTER payload TYPE {kind}"),
            );
            let records = [record("key", r#"{"b":"\u0000",  "a":1}"#)];
            assert_eq!(queue.write(&records), [Ok(())]);
            assert_eq!(queue.server.records("records"), records);
            run(
                &queue,
                &format!(
                    "ALTER TABLE commands ALTER payload TYPE {kind}, ALTER partition TYPE int"
                ),
            );
            queue.assert_works();
        }
    }

    #[test]
    fn a_check_makes_nothing_and_names_what_is_missing() {
        let queue = Queue::start(Kind::Postgres);
        queue.runtime.block_on(check_source(&queue.settings, &queue.subscription)).unwrap();
        assert_eq!(
            run(&queue, "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'"),
            ["2"]
        );
        let members = (0..4).map(|_| open_source(&queue.settings, &queue.subscription));
        queue.runtime.block_on(futures::future::try_join_all(members)).unwrap();

        let mut sink = queue.runtime.block_on(open_sink(&queue.settings, "records")).unwrap();
        run(&queue, "ALTER TABLE commands ALTER partition DROP NOT NULL");
        queue.assert_no_source("must be NOT NULL");
        run(&queue, "ALTER TABLE commands DROP payload; ALTER TABLE records DROP payload");
        queue.assert_nothing_opens("column \"payload\"");
        run(&queue, "DROP TABLE commands, records");
        queue.assert_no_source("the table \"commands\" does not exist");
        queue.assert_no_sink("the table \"records\" does not exist");
        assert_fails(queue.runtime.block_on(sink.check()), "does not exist");
    }

    #[test]
    fn a_user_needs_its_password_and_these_rights() {
        let mut queue = Queue::start(Kind::Postgres);
        run(
            &queue,
            &format!(
                "CREATE USER neap PASSWORD '{SECRET}'; REVOKE CREATE ON SCHEMA public FROM PUBLIC"
            ),
        );
        let port = run(&queue, "SHOW port").remove(0);
        queue.settings.url = format!("postgres://neap:wrong-{SECRET}@127.0.0.1:{port}/postgres");
        queue.assert_nothing_opens("password authentication failed");
        queue.settings.url = format!("host=127.0.0.1 port={port} password=a {SECRET}=b");
        queue.assert_nothing_opens("unknown option");
        queue.settings.url = format!("host=127.0.0.1 port={port} dbname=postgres");
        (queue.settings.username, queue.settings.password) = ("neap".into(), SECRET.into());
        queue.assert_no_sink("permission denied");
        queue.assert_no_source("lacks SELECT, DELETE");

        run(
            &queue,
            "GRANT SELECT, DELETE ON commands TO neap; GRANT INSERT ON records TO neap;
            GRANT USAGE ON SEQUENCE records_id_seq TO neap",
        );
        queue.assert_no_source("may not create the table \"public\".\"neap_claims\"");
        queue.runtime.block_on(open_source(&queue.server.settings(), &queue.subscription)).unwrap();
        queue.assert_no_source("lacks SELECT, INSERT, UPDATE");
        run(
            &queue,
            "GRANT SELECT, INSERT, UPDATE ON neap_claims TO neap; GRANT INSERT ON neap_set_aside TO neap",
        );
        queue.assert_works();
    }

    #[test]
    fn tls_is_never_given_up_and_verifies_both_sides() {
        let mut queue = Queue::start(Kind::Postgres);
        let plain = queue.settings.url.clone();
        for mode in ["require", "verify-ca", "verify-full"] {
            queue.settings.url = format!("{plain}?sslmode={mode}");
            queue.assert_nothing_opens("server does not support TLS");
        }

        let home = run(&queue, "SHOW data_directory").remove(0);
        let (tls, home) = (pki::write(home.as_ref()), Path::new(&home));
        let key = home.join("server.key");
        chown(&key, Some(home.metadata().unwrap().uid()), None).unwrap();
        std::fs::set_permissions(key, PermissionsExt::from_mode(0o600)).unwrap();
        let options = "ssl = on\nssl_cert_file = 'server.pem'\nssl_key_file = 'server.key'\nssl_ca_file = 'ca.pem'\n";
        std::fs::write(home.join("postgresql.auto.conf"), options).unwrap();
        let access = "host all postgres 127.0.0.1/32 trust\nhostssl all client 127.0.0.1/32 cert\n";
        std::fs::write(home.join("pg_hba.conf"), access).unwrap();
        run(&queue, "CREATE USER client SUPERUSER");
        queue.server.kill();
        queue.server.revive();

        queue.settings.username = "client".into();
        queue.assert_nothing_opens("invalid peer certificate");
        queue.settings.tls = Some(tls);
        queue.settings.url = format!("{plain}?sslmode=disable");
        queue.assert_nothing_opens("sslmode=disable");
        queue.settings.url = format!("{plain}?sslrootcert=ca.pem");
        queue.assert_nothing_opens("certificates are set in `tls`");
        queue.settings.url = plain.replace("127.0.0.1", "localhost") + "?hostaddr=127.0.0.1";
        queue.assert_nothing_opens("not valid for name");
        queue.settings.url = plain;
        queue.assert_works();
    }

    #[test]
    fn a_killed_server_fails_calls_at_once_and_keeps_what_it_had() {
        queue::a_killed_server_fails_calls_at_once_and_keeps_what_it_had(Kind::Postgres);
    }

    #[test]
    fn large_messages_come_in_smaller_batches() {
        queue::large_messages_come_in_smaller_batches(Kind::Postgres);
    }

    #[test]
    fn the_bare_client_does_the_work_that_it_times() {
        queue::the_bare_client_does_the_work_that_it_times(Kind::Postgres);
    }
}
