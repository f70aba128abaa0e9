//! Connects to an import's source cluster, and identifies its product and version.

use anyhow::{Context, Result, ensure};
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::cli::ImportArgs;
use crate::commands::transfer::selection::IndexPatterns;
use crate::remote::{Endpoint, RemoteCluster};

pub(super) struct SourceCluster {
    pub remote: RemoteCluster,
    /// The source's response to `GET /`.
    pub info: Value,
    pub patterns: IndexPatterns,
}

impl SourceCluster {
    /// Connects to the source. If a cluster responds at the URL's full path, as behind a reverse
    /// proxy, that path is the prefix of all requests. Otherwise, its last segment names the
    /// indices.
    pub fn open(args: &ImportArgs) -> Result<Self> {
        let url = Endpoint::new(&args.source, args.api_key.as_deref(), args.ca.as_deref())?;
        let segments = url.indices.as_ref().map_or(0, |path| path.split('/').count());
        let connect = |segments| {
            let endpoint = url.with_prefix(segments);
            let in_url =
                endpoint.indices.as_ref().map(|it| percent_decode_str(it).decode_utf8_lossy());
            let patterns =
                IndexPatterns::new(args.index.as_deref().or(in_url.as_deref()).unwrap_or("*"));
            let remote = RemoteCluster::new(vec![endpoint])?;
            anyhow::Ok(Self { info: remote.fetch_info_with_retry()?, remote, patterns })
        };

        let source = match connect(segments) {
            Err(error) if segments > 0 && args.index.is_some() => {
                Err(error.context("with --index, the URL's path must lead to the cluster itself"))
            }
            Err(error) if segments > 0 => connect(segments - 1).with_context(|| {
                format!("at the URL's full path: {error:#}; without its last segment")
            }),
            source => source,
        };
        let source = source.context("cannot read from the source")?;
        ensure!(
            source.elasticsearch_major().is_none_or(|major| major >= 6),
            "the source is Elasticsearch {}, but an import needs version 6 or later. Import a \
             file from elasticdump instead",
            source.info["version"]["number"]
        );
        Ok(source)
    }

    pub fn is_pawl(&self) -> bool {
        self.info["version"]["product"] == "pawl"
    }

    /// Whether a document's type is part of its identity. From Elasticsearch 7 on, `_doc` finds a
    /// document regardless of its `_type`.
    pub fn has_types(&self) -> bool {
        self.is_pawl() || self.elasticsearch_major() == Some(6)
    }

    /// Returns the major version, or `None` for OpenSearch, whose version numbers restarted at 1.
    fn elasticsearch_major(&self) -> Option<u32> {
        let version =
            Some(&self.info["version"]).filter(|it| it["distribution"] != "opensearch")?;
        version["number"].as_str()?.split('.').next()?.parse().ok()
    }
}
