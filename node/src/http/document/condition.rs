//! The parameters that put a condition on a document.

use pawl_proto::operation::Condition;
use pawl_proto::{Absent, SeqNo, Stamp, Term, Version};

use crate::http::error::{ApiError, Result};
use crate::http::params::Params;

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

/// The parameters as given, which may not go together.
#[derive(Clone, Copy, Debug)]
pub(super) struct Given {
    version: Option<i64>,
    version_type: VersionType,
    if_seq_no: Option<u64>,
    if_primary_term: Option<u64>,
}

impl Given {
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
        Ok(Self {
            if_seq_no: params.number("if_seq_no")?,
            if_primary_term: params.number("if_primary_term")?,
            ..Self::for_read(params)?
        })
    }

    /// The one condition that they come to. `creates` says that the document must not exist.
    pub fn condition(self, creates: bool) -> Result<Option<Condition>> {
        let refuse = |reason: &str| Err(ApiError::invalid(reason));
        match (self.versioned()?, self.stamped()?) {
            (Some(_), Some(_)) => refuse("compare and write operations can not use versioning"),
            (None, Some(_)) if creates => {
                refuse("create operations do not support compare and set. use index instead")
            }
            (Some(Condition::Version(_)), None) if creates => {
                refuse("create operations do not support explicit versions. use index instead")
            }
            (Some(_), None) if creates => {
                refuse("create operations only support internal versioning. use index instead")
            }
            (versioned, stamped) => {
                Ok(versioned.or(stamped).or(creates.then_some(Condition::Absent(Absent {}))))
            }
        }
    }

    fn versioned(&self) -> Result<Option<Condition>> {
        let (name, condition): (_, fn(Version) -> Condition) = match self.version_type {
            VersionType::Internal if self.version.is_none() => return Ok(None),
            VersionType::Internal => ("INTERNAL", Condition::Version),
            VersionType::External => ("EXTERNAL", Condition::External),
            VersionType::ExternalGte => ("EXTERNAL_GTE", Condition::ExternalGte),
        };
        match self.version {
            Some(version) if version >= 0 => Ok(Some(condition(Version(version.cast_unsigned())))),
            Some(version) => Err(ApiError::invalid(format!(
                "illegal version value [{version}] for version type [{name}]"
            ))),
            None => Err(ApiError::invalid(format!("version type [{name}] needs a version"))),
        }
    }

    fn stamped(&self) -> Result<Option<Condition>> {
        match (self.if_seq_no, self.if_primary_term.unwrap_or(0)) {
            (None, 0) => Ok(None),
            (Some(_), 0) => Err(ApiError::invalid("ifSeqNo is set, but primary term is [0]")),
            (None, term) => Err(ApiError::invalid(format!(
                "ifSeqNo is unassigned, but primary term is [{term}]"
            ))),
            (Some(seq_no), term) => {
                Ok(Some(Condition::Stamp(Stamp { term: Term(term), seq_no: SeqNo(seq_no) })))
            }
        }
    }
}
