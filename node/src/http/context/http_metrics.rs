//! Prometheus metrics for the count and the duration of HTTP requests.

use std::time::Duration;

use hyper::StatusCode;
use pawl_cluster::counters::BUCKET_SECONDS;
use prometheus::{HistogramOpts, HistogramVec, IntCounterVec, Opts};

use crate::http::wire::resource::Resource;

pub(crate) const VALID_NAMES: &str = "the names of metrics are valid and distinct";

/// The `route` label of a request. The set of labels is small and fixed, so that clients cannot
/// create new time series.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RouteLabel(&'static str);

impl Default for RouteLabel {
    fn default() -> Self {
        Self("other")
    }
}

impl RouteLabel {
    pub fn of(resource: &Resource<'_>, method: &str) -> Self {
        use Resource::*;
        Self(match (resource, method) {
            (Document(_) | Source(_), "GET") => "get",
            (Document(_), "DELETE") => "delete",
            (Document(_) | Documents(_) | Create(_), _) => "index",
            (Update(_), _) => "update",
            (Bulk(_), _) => "bulk",
            (Transaction(_), _) => "transaction",
            (MultiGet(_), _) => "mget",
            (Changes(_), _) => "changes",
            (Search(_) | MultiSearch(_) | Count(_) | Scroll(_) | PointInTime(_), _) => "search",
            (UpdateByQuery(_) | DeleteByQuery(_) | Reindex, _) => "by_query",
            (Lock(_) | LockRenewal(_), _) => "lock",
            _ => return Self::default(),
        })
    }
}

/// Counts and durations of the requests that this node has served.
pub(crate) struct HttpMetrics {
    pub counts: IntCounterVec,
    pub durations: HistogramVec,
}

impl Default for HttpMetrics {
    fn default() -> Self {
        let counts = Opts::new("http_requests_total", "HTTP requests that this node has served.");
        let durations = HistogramOpts::new(
            "http_request_duration_seconds",
            "Time from receiving a request's head until its response is ready.",
        );
        Self {
            counts: IntCounterVec::new(counts, &["route", "status"]).expect(VALID_NAMES),
            durations: HistogramVec::new(durations.buckets(BUCKET_SECONDS.into()), &["route"])
                .expect(VALID_NAMES),
        }
    }
}

impl HttpMetrics {
    pub fn record(&self, RouteLabel(route): RouteLabel, status: StatusCode, duration: Duration) {
        self.counts.with_label_values(&[route, status.as_str()]).inc();
        self.durations.with_label_values(&[route]).observe(duration.as_secs_f64());
    }
}
