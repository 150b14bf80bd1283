//! Metrics for Prometheus, gathered at each scrape.

use std::fmt;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use serde::{Deserialize, Serialize};

/// The buckets' upper bounds, in microseconds. Workers of earlier releases count by these too.
const BOUNDS: [u64; 9] = [10, 30, 100, 300, 1_000, 10_000, 100_000, 1_000_000, u64::MAX];
/// How long a scraper may take to send its request, and again to take the reply.
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REQUEST_BYTES: u64 = 16 << 10;
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A histogram of durations, which a worker can send to its supervisor.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Latency {
    buckets: [AtomicU64; BOUNDS.len()],
    nanoseconds: AtomicU64,
}

impl Latency {
    /// Does `work`, and counts how long that took.
    pub fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = work();
        let nanoseconds = u64::try_from(start.elapsed().as_nanos()).unwrap_or(u64::MAX);
        let bucket = BOUNDS.partition_point(|&bound| bound < nanoseconds.div_ceil(1000));
        self.buckets[bucket].fetch_add(1, Relaxed);
        self.nanoseconds.fetch_add(nanoseconds, Relaxed);
        result
    }

    /// The histogram's counts so far.
    pub fn value(&self) -> Value {
        let bound = |bound| if bound == u64::MAX { f64::INFINITY } else { bound as f64 / 1e6 };
        let counts = self.buckets.iter().map(|count| count.load(Relaxed));
        let buckets = BOUNDS.into_iter().map(bound).zip(counts).collect();
        Value::Histogram(self.nanoseconds.load(Relaxed) as f64 / 1e9, buckets)
    }
}

/// One value of a metric.
#[derive(Debug)]
pub enum Value {
    /// How many there are.
    Gauge(usize),
    /// How many there have been.
    Counter(u64),
    /// The sum, and each bucket's bound and count.
    Histogram(f64, Vec<(f64, u64)>),
}

/// Figures of one name and kind.
#[derive(Debug)]
pub struct Family {
    /// The metric's name, without `_total`.
    pub name: &'static str,
    /// The metric's help text.
    pub help: &'static str,
    /// The metric's values, each with its labels. A label's value must need no escaping.
    pub values: Vec<(Vec<(&'static str, String)>, Value)>,
}

impl Collector for Family {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let kind = match self.values.first() {
            None => return Ok(()),
            Some((_, Value::Gauge(_))) => MetricType::Gauge,
            Some((_, Value::Counter(_))) => MetricType::Counter,
            Some((_, Value::Histogram(..))) => MetricType::Histogram,
        };
        let mut family = encoder.encode_descriptor(self.name, self.help, None, kind)?;
        for (labels, value) in &self.values {
            let mut one = family.encode_family(labels)?;
            match value {
                Value::Gauge(count) => one.encode_gauge(&(*count as u64))?,
                Value::Counter(count) => one.encode_counter::<NoLabelSet, _, u64>(count, None)?,
                Value::Histogram(sum, buckets) => {
                    let count = buckets.iter().map(|bucket| bucket.1).sum();
                    one.encode_histogram::<NoLabelSet>(*sum, count, buckets, None)?;
                }
            }
        }
        Ok(())
    }
}

/// Listens, if there is an address. A confined daemon no longer could. A failure is only logged,
/// as jobs wait for the daemon.
pub fn listen(address: Option<SocketAddr>) -> Option<TcpListener> {
    let at = address?;
    TcpListener::bind(at).inspect_err(|error| tracing::error!("no metrics on {at}: {error}")).ok()
}

/// Answers `GET /metrics` for good, one scraper at a time.
pub fn serve(listener: &TcpListener, gather: impl Fn() -> Vec<Family>) {
    for stream in listener.incoming() {
        match stream {
            Ok(stream) => _ = answer(&stream, &gather),
            Err(_) => std::thread::sleep(Duration::from_secs(1)),
        }
    }
}

/// A stream that fails once its time is up, however slowly its bytes come.
struct DeadlineReader<'a>(&'a TcpStream, Instant);

impl Read for DeadlineReader<'_> {
    fn read(&mut self, into: &mut [u8]) -> std::io::Result<usize> {
        self.0.set_read_timeout(Some(self.1.saturating_duration_since(Instant::now())))?;
        self.0.read(into)
    }
}

fn answer(mut stream: &TcpStream, gather: impl Fn() -> Vec<Family>) -> Result<()> {
    let request = DeadlineReader(stream, Instant::now() + SCRAPE_TIMEOUT).take(MAX_REQUEST_BYTES);
    let lines = BufReader::new(request).lines();
    let head: Vec<String> = lines
        .take_while(|line| !line.as_ref().is_ok_and(String::is_empty))
        .collect::<Result<_, _>>()?;
    let mut words = head.first().context("no request")?.split([' ', '?']);
    let (status, kind, body) = if (words.next(), words.next()) == (Some("GET"), Some("/metrics")) {
        let (mut registry, mut body) = (Registry::default(), String::new());
        gather().into_iter().for_each(|family| registry.register_collector(Box::new(family)));
        text::encode(&mut body, &registry)?;
        ("200 OK", OPEN_METRICS, body)
    } else {
        ("404 Not Found", "text/plain", "there is only GET /metrics\n".to_owned())
    };
    let head =
        format!("Content-Type: {kind}\r\nContent-Length: {}\r\nConnection: close", body.len());
    stream.set_write_timeout(Some(SCRAPE_TIMEOUT))?;
    Ok(stream.write_all(format!("HTTP/1.1 {status}\r\n{head}\r\n\r\n{body}").as_bytes())?)
}
