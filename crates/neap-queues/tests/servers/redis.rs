//! What is particular to Redis Streams.

mod real_queues {
    use std::time::{Duration, Instant};

    use neap_queues::testing::Port;
    use neap_queues::{Kind, Outcome, Tls, check_source};
    use redis::FromRedisValue;

    use crate::pki;
    use crate::queue::{self, Queue, SECRET, TIMEOUT, assert_fails, numbers, places};

    const LEASE: &str = "commands:lease:group";

    /// Runs a command whose words are separated by spaces.
    fn ask<T: FromRedisValue>(queue: &Queue, command: &str) -> T {
        let mut client = redis::Client::open(queue.server.settings().url).unwrap();
        redis::Cmd::new().arg(Vec::from_iter(command.split(' '))).query(&mut client).unwrap()
    }

    fn run(queue: &Queue, command: &str) {
        ask(queue, command)
    }

    #[test]
    fn a_member_that_has_lost_its_lease_changes_nothing() {
        let queue = Queue::start(Kind::Redis);
        let (mut first, mut second, mut third) = (queue.open(), queue.open(), queue.open());
        queue.send([1]);
        let batch = queue.next_batch(&mut *first);
        run(&queue, &format!("DEL {LEASE}"));
        assert_eq!(places(&queue.next_batch(&mut *second)), places(&batch));

        let outcomes = [Outcome::SetAside("late".into())];
        assert_fails(queue.runtime.block_on(first.acknowledge(&outcomes)), "lease");
        queue.runtime.block_on(first.leave()).unwrap();
        assert_eq!(queue.server.count_set_aside("commands", "group"), 0);
        assert_eq!(queue.runtime.block_on(second.lag()).unwrap(), Some(1));
        queue.runtime.block_on(second.acknowledge(&[Outcome::Done])).unwrap();

        run(&queue, &format!("DEL {LEASE}"));
        assert!(queue.runtime.block_on(third.receive()).unwrap().is_empty());
        queue.send([2, 3]);
        assert_fails(queue.runtime.block_on(second.receive()), "lease");
        assert_eq!(numbers(&queue.next_batch(&mut *third)), [2, 3]);
    }

    #[test]
    fn the_lease_is_renewed_during_a_batch_and_released_even_over_a_new_connection() {
        let queue = Queue::start(Kind::Redis);
        let (mut holder, mut waiting) = (queue.open(), queue.open());
        queue.send([1]);
        queue.next_batch(&mut *holder);
        let end = || ask::<i64>(&queue, &format!("PEXPIRETIME {LEASE}"));
        let first_end = end();
        while end() == first_end {
            assert!(queue.runtime.block_on(waiting.receive()).unwrap().is_empty());
        }
        assert!(end() > first_end);

        run(&queue, "CLIENT KILL TYPE normal");
        queue.runtime.block_on(holder.leave()).unwrap();
        assert_eq!(numbers(&queue.runtime.block_on(queue.open().receive()).unwrap()), [1]);
    }

    #[test]
    fn entries_pending_for_other_consumers_come_first_unless_they_were_deleted() {
        let queue = Queue::start(Kind::Redis);
        queue.send(0..6000);
        run(&queue, "XGROUP CREATE commands group 0");
        for (consumer, count) in [("b", 4200), ("a", 700), ("b", 700)] {
            run(
                &queue,
                &format!("XREADGROUP GROUP group {consumer} COUNT {count} STREAMS commands >"),
            );
        }
        run(&queue, "XTRIM commands MAXLEN 2000");
        let oldest: Vec<(String, ())> = ask(&queue, "XRANGE commands - + COUNT 2");
        run(&queue, &format!("XDEL commands {}", oldest[1].0));

        let mut source = queue.open();
        let all = [queue.run_batch(&mut *source), queue.run_batch(&mut *source)].concat();
        assert_eq!(numbers(&all), Vec::from_iter((4000..6000).filter(|it| *it != 4001)));
        assert_eq!(format!("{}-{}", all[0].time, all[0].sequence as u64), oldest[0].0);
        assert_eq!(all[0].sequence >> 64, all[0].time.into());
        assert_eq!(ask::<(u64, (), (), ())>(&queue, "XPENDING commands group").0, 0);
    }

    #[test]
    fn a_waiting_member_is_woken_by_a_new_entry() {
        let queue = Queue::start(Kind::Redis);
        let mut source = queue.open();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let start = Instant::now();
                while !ask::<String>(&queue, "INFO clients").contains("blocked_clients:1") {
                    assert!(start.elapsed() < TIMEOUT, "the member does not block");
                    std::thread::sleep(Duration::from_millis(1));
                }
                queue.send([1]);
            });
            assert_eq!(numbers(&queue.runtime.block_on(source.receive()).unwrap()), [1]);
        });
    }

    #[test]
    fn an_entry_is_acknowledged_only_with_its_copy_set_aside() {
        let queue = Queue::start(Kind::Redis);
        run(&queue, "XADD commands 5-1 method publish payload 7");
        let set_aside = || {
            let mut source = queue.open();
            queue.next_batch(&mut *source);
            let result =
                queue.runtime.block_on(source.acknowledge(&[Outcome::SetAside("why".into())]));
            queue.runtime.block_on(source.leave()).unwrap();
            result
        };
        run(&queue, "SET commands:set-aside text");
        assert_fails(set_aside(), "WRONGTYPE");
        run(&queue, "DEL commands:set-aside");
        set_aside().unwrap();
        let copies: Vec<(String, Vec<String>)> = ask(&queue, "XRANGE commands:set-aside - +");
        assert_eq!(copies[0].1.join(" "), "id 5-1 group group cause why method publish payload 7");
    }

    #[test]
    fn a_check_makes_nothing_and_names_a_key_of_another_type() {
        let queue = Queue::start(Kind::Redis);
        queue.runtime.block_on(check_source(&queue.settings, &queue.subscription)).unwrap();
        queue.runtime.block_on(neap_queues::open_sink(&queue.settings, "records")).unwrap();
        assert_eq!(ask::<u64>(&queue, "DBSIZE"), 0);
        run(&queue, "MSET commands text records text");
        queue.assert_nothing_opens("holds a string");
    }

    #[test]
    fn a_user_needs_its_password_and_these_rights() {
        let mut queue = Queue::start(Kind::Redis);
        let rights = "~commands ~commands:* ~records +type +xadd +evalsha +script|load +get +set \
            +pexpire +del +xgroup|create +xinfo|groups +xautoclaim +xreadgroup +xrevrange +xread +xack";
        run(&queue, &format!("ACL SETUSER neap on >{SECRET} {rights}"));
        let address = queue.settings.url.replace("redis://", "");
        queue.settings.url = format!("redis://neap:wrong-{SECRET}@{address}");
        queue.assert_nothing_opens("WRONGPASS invalid");
        queue.settings.url = format!("redis://neap:{SECRET}@{address}/{SECRET}");
        queue.assert_nothing_opens("`url` must be");
        (queue.settings.url, queue.settings.username) = (address, "neap".into());
        queue.assert_nothing_opens("no `password`");
        queue.settings.password = SECRET.into();
        queue.assert_works();

        run(&queue, "ACL SETUSER neap -xadd");
        queue.assert_no_sink("NOPERM");
        queue.assert_no_source("may not run XADD");
    }

    #[test]
    fn tls_verifies_both_sides() {
        let mut queue = Queue::start(Kind::Redis);
        let (home, port) = (tempfile::tempdir().unwrap(), Port::reserve());
        let tls = pki::write(home.path());
        let files =
            "tls-cert-file @/server.pem tls-key-file @/server.key tls-ca-cert-file @/ca.pem";
        let files = files.replace('@', home.path().to_str().unwrap());
        run(&queue, &format!("CONFIG SET {files} tls-port {}", port.address.port()));

        queue.settings.url = format!("rediss://{}", port.address);
        queue.assert_nothing_opens("certificate");
        queue.settings.url = port.address.to_string();
        queue.settings.tls = Some(Tls { ca: tls.key.clone(), ..tls.clone() });
        queue.assert_nothing_opens("tls.ca");
        queue.settings.tls = Some(Tls { key: None, ..tls.clone() });
        queue.assert_nothing_opens("need each other");
        queue.settings.tls = Some(tls);
        queue.assert_works();
    }

    #[test]
    fn a_killed_server_fails_calls_at_once_and_keeps_what_it_had() {
        queue::a_killed_server_fails_calls_at_once_and_keeps_what_it_had(Kind::Redis);
    }

    #[test]
    fn large_messages_come_in_smaller_batches() {
        queue::large_messages_come_in_smaller_batches(Kind::Redis);
    }

    #[test]
    fn the_bare_client_does_the_work_that_it_times() {
        queue::the_bare_client_does_the_work_that_it_times(Kind::Redis);
    }
}
