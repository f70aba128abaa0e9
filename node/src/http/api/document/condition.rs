//! Parses the parameters for optimistic concurrency control: `version`, `version_type`, `if_seq_no`
//! and `if_primary_term`.

use pawl_proto::operation::Condition;
use pawl_proto::{Empty, ExternalCreate, SeqNo, Stamp, Term, Version};

use crate::http::wire::error::{ApiError, Result};
use crate::http::wire::params::Params;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum VersionType {
    Internal,
    External,
    ExternalGte,
}

const VERSION_TYPES: &[(&str, VersionType)] = &[
    ("internal", VersionType::Internal),
    ("external", VersionType::External),
    ("external_gt", VersionType::External),
    ("external_gte", VersionType::ExternalGte),
];

// Java clients send these sentinel values in place of a version or a sequence number.
/// No condition.
const MATCH_ANY: i64 = -3;
/// The document must not exist.
const MATCH_DELETED: i64 = -4;
const UNASSIGNED_SEQ_NO: &str = "-2";

/// The kind of operation, which determines the conditions that are allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OperationKind {
    Index,
    /// The document must not exist. Elasticsearch 2 allows an external version with a create.
    Create {
        allows_external: bool,
    },
    /// A read, an update or a delete.
    Other,
}

/// The raw parameters, which may contradict each other.
#[derive(Clone, Copy, Debug)]
pub(super) struct ConditionParams {
    version: Option<i64>,
    version_type: VersionType,
    if_seq_no: Option<u64>,
    if_primary_term: Option<u64>,
}

impl ConditionParams {
    pub fn for_read(params: &mut Params<'_>) -> Result<Self> {
        Ok(Self {
            version: params.number("version")?,
            version_type: params
                .choice("version_type", VERSION_TYPES)?
                .unwrap_or(VersionType::Internal),
            if_seq_no: None,
            if_primary_term: None,
        })
    }

    pub fn for_write(params: &mut Params<'_>) -> Result<Self> {
        let seq_no = |text: &str| match text {
            UNASSIGNED_SEQ_NO => Some(None),
            _ => text.parse().ok().map(Some),
        };
        Ok(Self {
            if_seq_no: params.parsed("if_seq_no", "a whole number in range", seq_no)?.flatten(),
            if_primary_term: params.number("if_primary_term")?,
            ..Self::for_read(params)?
        })
    }

    /// Combines the parameters into at most one condition, and rejects invalid combinations.
    pub fn into_condition(mut self, kind: OperationKind) -> Result<Option<Condition>> {
        let mut creates = matches!(kind, OperationKind::Create { .. });
        match (self.version_type, self.version) {
            (VersionType::Internal, Some(MATCH_ANY)) => self.version = None,
            (VersionType::Internal, Some(MATCH_DELETED)) if kind != OperationKind::Other => {
                self.version = None;
                creates = true;
            }
            _ => {}
        }

        let reject = |reason: &str| Err(ApiError::validation_failed(reason));
        match (self.version_condition()?, self.seq_no_condition()?) {
            (Some(_), Some(_)) => reject("compare and write operations can not use versioning"),
            (None, Some(_)) if creates => {
                reject("create operations do not support compare and set. use index instead")
            }
            (Some(Condition::Version(_)), None) if creates => {
                reject("create operations do not support explicit versions. use index instead")
            }
            (Some(Condition::External(version) | Condition::ExternalGte(version)), None)
                if kind == (OperationKind::Create { allows_external: true }) =>
            {
                let allows_equal = self.version_type == VersionType::ExternalGte;
                Ok(Some(Condition::ExternalCreate(ExternalCreate { version, allows_equal })))
            }
            (Some(_), None) if creates => {
                reject("create operations only support internal versioning. use index instead")
            }
            (version_condition, seq_no_condition) => Ok(version_condition
                .or(seq_no_condition)
                .or(creates.then_some(Condition::Absent(Empty {})))),
        }
    }

    fn version_condition(&self) -> Result<Option<Condition>> {
        let (name, condition): (_, fn(Version) -> Condition) = match self.version_type {
            VersionType::Internal if self.version.is_none() => return Ok(None),
            VersionType::Internal => ("INTERNAL", Condition::Version),
            VersionType::External => ("EXTERNAL", Condition::External),
            VersionType::ExternalGte => ("EXTERNAL_GTE", Condition::ExternalGte),
        };
        match self.version {
            Some(version) if version >= 0 => Ok(Some(condition(Version(version.cast_unsigned())))),
            Some(version) => Err(ApiError::validation_failed(format!(
                "illegal version value [{version}] for version type [{name}]"
            ))),
            None => {
                Err(ApiError::validation_failed(format!("version type [{name}] needs a version")))
            }
        }
    }

    fn seq_no_condition(&self) -> Result<Option<Condition>> {
        match (self.if_seq_no, self.if_primary_term.unwrap_or(0)) {
            (None, 0) => Ok(None),
            (Some(_), 0) => {
                Err(ApiError::validation_failed("ifSeqNo is set, but primary term is [0]"))
            }
            (None, term) => Err(ApiError::validation_failed(format!(
                "ifSeqNo is unassigned, but primary term is [{term}]"
            ))),
            (Some(seq_no), term) => {
                Ok(Some(Condition::Stamp(Stamp { term: Term(term), seq_no: SeqNo(seq_no) })))
            }
        }
    }
}
