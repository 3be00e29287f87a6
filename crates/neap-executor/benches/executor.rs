//! The cost of a task and of a timer.

use std::hint::black_box;
use std::thread;
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, Throughput};
use neap_executor::{Builder, Executor, Timer, yield_now};

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    tasks(&mut criterion);
    timers(&mut criterion);
    criterion.final_summary();
}

fn tasks(criterion: &mut Criterion) {
    let executor = Builder::new().build().unwrap();
    let mut group = criterion.benchmark_group("tasks");
    group.throughput(Throughput::Elements(1));
    group.bench_function("32 bytes from another thread", |bencher| {
        bencher.iter_custom(|count| {
            let began = Instant::now();
            for serial in 0..count {
                let captured = [serial; 4];
                while executor.execute(move || _ = black_box(captured)).is_err() {
                    thread::yield_now();
                }
            }
            while executor.call(|| ()).wait().is_err() {}
            began.elapsed()
        });
    });
    group.bench_function("round trip", |bencher| bencher.iter(|| executor.call(|| ()).wait()));
    group.bench_function("yield", |bencher| {
        bencher.iter_custom(|count| {
            time_on(&executor, async move || {
                for _ in 0..count {
                    yield_now().await;
                }
            })
        });
    });
}

fn timers(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("timers");
    group.throughput(Throughput::Elements(1));
    for pending in [1_000, 100_000] {
        let executor = Builder::new().build().unwrap();
        let later = Instant::now() + Duration::from_hours(1);
        // A large prime scatters the deadlines among those that are pending.
        let scattered = move |n: u64| later + Duration::from_millis(n * 7_919 % pending);
        let fill = move || (0..pending).for_each(|n| _ = Timer::at(scattered(n), || ()));
        executor.call(fill).wait().unwrap();

        group.bench_function(BenchmarkId::new("set and cancel", pending), |bencher| {
            bencher.iter_custom(|count| {
                time_on(&executor, async move || {
                    (0..count).for_each(|n| _ = Timer::at(scattered(n), || ()).cancel());
                })
            });
        });
        group.bench_function(BenchmarkId::new("set and fire", pending), |bencher| {
            bencher.iter_custom(|count| {
                time_on(&executor, async move || {
                    for batch in (0..count).step_by(64) {
                        let now = Instant::now();
                        (batch..count.min(batch + 64)).for_each(|_| _ = Timer::at(now, || ()));
                        yield_now().await;
                    }
                })
            });
        });
    }
}

fn time_on(executor: &Executor, work: impl AsyncFnOnce() + Send + 'static) -> Duration {
    let timed = || async {
        let began = Instant::now();
        work().await;
        began.elapsed()
    };
    executor.spawn(timed).wait().unwrap()
}
