//! Runs the script of a transaction, and writes the documents that it changes.

use pawl_proto::operation::{Action, Ttl};
use pawl_proto::outcome::Kind;
use pawl_proto::rejection::Reason;
use pawl_proto::written::Effect;
use pawl_proto::{
    Delete, Document, Empty, Operation, Outcome, Script, Transaction, TransactionResult, Written,
};
use pawl_script::{
    NamedDocument, Phase, TransactionInput, TransactionOutput, UpdateAction, panic_guard,
};

use super::{Attempt, Failure};
use crate::document::update::{self, rejection_reason};
use crate::limits::MAX_SCRIPT_RESULT_BYTES;

/// Runs `script` on the documents that the transaction's checks found, and executes its actions.
pub(super) fn run(
    script: &Script,
    transaction: &Transaction,
    checked: Vec<Outcome>,
    attempt: &mut Attempt<'_>,
) -> Result<TransactionResult, Failure> {
    let live_document = |outcome: Outcome| match outcome.kind {
        Some(Kind::Found(found)) => Some(found.document),
        _ => None,
    };
    let documents: Vec<Option<Document>> = checked.into_iter().map(live_document).collect();
    let TransactionOutput { actions, result } = evaluate(script, transaction, &documents, attempt)?;
    if result.len() > MAX_SCRIPT_RESULT_BYTES {
        return Err(Failure::from(Reason::Malformed(format!(
            "the script's result has {} bytes, and the limit is {MAX_SCRIPT_RESULT_BYTES}",
            result.len()
        ))));
    }

    let mut outcomes = Vec::with_capacity(actions.len());
    for (position, (action, live)) in actions.into_iter().zip(documents).enumerate() {
        let item = &transaction.items[position];
        let (action, source) = match action {
            UpdateAction::Noop => {
                outcomes.push(unchanged(live));
                continue;
            }
            _ if item.is_read_only => {
                return Err(Failure::of_item(position, Reason::Forbidden(Empty {})));
            }
            UpdateAction::Index(source) => {
                let source = bytes::Bytes::from(source);
                (Action::Index(source.clone()), Some(source))
            }
            UpdateAction::Delete => (Action::Delete(Delete {}), None),
        };

        // The check has already tested the condition and the fence. As in an update, an existing
        // document keeps its routing value and its expiry.
        let operation = Operation {
            doc_type: item.operation.doc_type.clone(),
            id: item.operation.id.clone(),
            routing: live.map_or_else(|| item.operation.routing.clone(), |it| it.routing),
            action: Some(action),
            ttl: Some(Ttl::Unchanged(Empty {})),
            ..Operation::default()
        };
        let mut outcome = attempt.execute(position, &operation)?;
        if let Some(Kind::Written(written)) = &mut outcome.kind {
            written.source = source;
        }
        outcomes.push(outcome);
    }
    Ok(TransactionResult { outcomes, script_result: Some(result.into()), may_be_unapplied: None })
}

fn evaluate(
    script: &Script,
    transaction: &Transaction,
    documents: &[Option<Document>],
    attempt: &mut Attempt<'_>,
) -> Result<TransactionOutput, Reason> {
    let items = transaction.items.iter().zip(documents).enumerate();
    let named = items.map(|(position, (item, live))| NamedDocument {
        name: &item.name,
        source: live.as_ref().map(Document::source),
        index: &attempt.index(position).0.name,
        doc_type: &item.operation.doc_type,
        id: &item.operation.id,
        routing: live.as_ref().map_or(&item.operation.routing, |it| &it.routing).as_deref(),
        version: live.as_ref().map(|it| it.version.0),
    });
    let named: Vec<_> = named.collect();

    let context = &mut attempt.context;
    let source_bytes: usize = documents.iter().flatten().map(|it| it.source().len()).sum();
    *context.steps += (source_bytes / update::BYTES_PER_STEP) as u64;
    let input = TransactionInput {
        documents: &named,
        params: &script.params,
        now_ms: context.inputs.now_ms,
        groovy: script.groovy,
        seed: context.inputs.seed,
    };
    let compiled = update::compile(script, context.scripts, context.steps)?;
    panic_guard::catch_panic(Phase::Run, || compiled.run_transaction(&input, context.steps))
        .map_err(rejection_reason)
}

fn unchanged(live: Option<Document>) -> Outcome {
    Kind::Written(Written {
        effect: Effect::Noop.into(),
        version: live.as_ref().map(|it| it.version),
        stamp: live.as_ref().map(|it| it.stamp),
        source: live.and_then(|it| it.source),
    })
    .into()
}
