//! Copies indices from a running cluster.
//!
//! Each shard is read in the order of `_seq_no`, so one number says how far it has come. A document
//! that changes meanwhile gets a higher one, and is found by a run that goes on from there.

use std::sync::mpsc;

use anyhow::{Context, Result, ensure};
use indicatif::ProgressBar;
use serde_json::{Map, Value, json};

use super::loader::Batch;
use super::progress::Progress;
use super::{definition, say, scroll};
use crate::cli::ImportArgs;
use crate::progress::bar;
use crate::remote::{Endpoint, PAUSES, Remote, escape};

/// The pages that are tried, each after a failure with the one before. Documents may be large.
const PAGES: [usize; 4] = [1000, 100, 10, 1];

struct Copy<'a> {
    source: &'a Remote,
    target: &'a Remote,
    index: &'a str,
    progress: Progress,
    bar: ProgressBar,
}

pub(super) fn import(args: &ImportArgs, target: &Remote) -> Result<()> {
    let source = Endpoint::new(&args.source, args.api_key.as_deref(), args.ca.as_deref())?;
    let (in_url, source) = (source.indices.clone(), Remote::new(vec![source])?);
    let (theirs, ours) = (
        source.greet().context("cannot read from the source")?,
        target.greet().context("cannot reach Pawl")?,
    );
    ensure!(
        theirs["cluster_uuid"] != ours["cluster_uuid"],
        "the source is the cluster that --url names"
    );
    let names = args.index.clone().or(in_url).unwrap_or("*".into());
    let (mut complete, mut faulty) = (Vec::new(), Vec::new());
    for (index, definition) in scroll::definitions(&source, &names)? {
        let setting =
            |name| definition.get("settings").and_then(|it| it[name].as_str()).unwrap_or_default();
        // Pawl shows an index's lock documents as one shard more.
        let shards = setting("index.number_of_shards").parse::<u32>()?
            + u32::from(theirs["version"]["product"] == "pawl");
        let origin = format!("{} {}", theirs["cluster_uuid"], setting("index.uuid"));
        let copy = Copy::start(&source, target, &index, &definition, &origin, args.add);
        let (progress, is_whole) = copy
            .and_then(|copy| copy.run(shards, args.add))
            .with_context(|| format!("cannot import {index}"))?;
        if is_whole {
            definition::add_aliases(target, &index, &definition)?;
            complete.push(progress);
        } else {
            progress.rewind(target)?;
            faulty.push(index);
        }
    }
    ensure!(
        faulty.is_empty(),
        "these indices differ from their sources, and have no aliases yet: {}. If documents were deleted from a source meanwhile, delete its copy here and import it again",
        faulty.join(", ")
    );
    Progress::close(&complete, target)
}

impl<'a> Copy<'a> {
    fn start(
        source: &'a Remote,
        target: &'a Remote,
        index: &'a str,
        definition: &Map<String, Value>,
        origin: &str,
        may_add: bool,
    ) -> Result<Self> {
        let sources = definition
            .get("mappings")
            .map(|mapping| &mapping["_source"])
            .filter(|it| !it.is_null());
        ensure!(
            sources.is_none_or(|it| *it == json!({ "enabled": true })),
            "its mapping keeps no whole `_source`"
        );
        definition::create(target, index, definition)?;
        let progress = Progress::open(target, index, origin, may_add)?;
        if progress.documents > 0 {
            say(index, format!("going on after {} documents", progress.documents));
        }
        // A user who may only read cannot do this, and then gets what has been refreshed.
        source.ask("POST", &format!("/{}/_refresh", escape(index)), "")?;
        let bar = bar(index, source.count(index)?, "{human_pos} of {human_len}")
            .with_position(progress.documents);
        Ok(Self { source, target, index, progress, bar })
    }

    /// Also returns whether the counts agree.
    fn run(mut self, shards: u32, may_have_more: bool) -> Result<(Progress, bool)> {
        for shard in 0..shards {
            let mut tries = PAGES.into_iter().zip(PAUSES).peekable();
            while let Some((page, pause)) = tries.next() {
                match self.copy_shard(shard, page)? {
                    Ok(()) => break,
                    Err(error) if tries.peek().is_none() => return Err(error),
                    Err(_) => std::thread::sleep(pause),
                }
            }
        }
        self.bar.finish_and_clear();
        self.target.ask("POST", &format!("/{}/_refresh", escape(self.index)), "")?.success()?;
        let (theirs, ours) = (self.source.count(self.index)?, self.target.count(self.index)?);
        let refused = self.progress.refused;
        say(
            self.index,
            format!("{ours} documents here, and {theirs} in the source; {refused} refused"),
        );
        Ok((self.progress, refused == 0 && (ours == theirs || (may_have_more && ours > theirs))))
    }

    /// Reads a page while it writes the one before. The inner error is the source's.
    fn copy_shard(&mut self, shard: u32, page: usize) -> Result<Result<()>> {
        let (source, index) = (self.source, self.index);
        let from = self.progress.positions.get(&shard).map_or(0, |last| last + 1);
        let query = json!({ "range": { "_seq_no": { "gte": from } } });
        let body = json!({ "size": page, "query": query, "sort": "_seq_no", "version": true, "seq_no_primary_term": true });
        let (sender, batches) = mpsc::sync_channel(1);
        std::thread::scope(|scope| {
            let reader = scope.spawn(move || {
                scroll::each_page(
                    source,
                    index,
                    &format!("&preference=_shards:{shard}"),
                    &body,
                    |documents| {
                        let mut batch = Batch::default();
                        documents.iter().for_each(|document| batch.add(index, document));
                        let last = documents
                            .last()
                            .and_then(|it| it.seq_no)
                            .context("a hit has no _seq_no")?;
                        sender.send((batch, last)).context("the writing has failed")
                    },
                )
            });
            for (batch, last) in batches {
                self.progress.documents += batch.len();
                batch.load(self.target, &mut self.progress.refused)?;
                self.progress.positions.insert(shard, last);
                self.progress.save(self.target)?;
                self.bar.set_position(self.progress.documents);
            }
            Ok(reader.join().expect("a panic ends the process"))
        })
    }
}
