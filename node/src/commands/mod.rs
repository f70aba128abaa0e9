//! The subcommands of `pawl`. Their flags are defined in [`crate::cli`].
//!
//! | module | command | works on |
//! | --- | --- | --- |
//! | [`node`] | `pawl node` | A data directory and the network: this is the server. |
//! | [`dev`] | `pawl dev` | Child processes that run `pawl node`. |
//! | [`certs`] | `pawl certs` | Local files. |
//! | [`salvage`] | `pawl salvage` | The data directory of a stopped node. |
//! | [`status`] | `pawl status` | A running cluster, over HTTP, like all the commands below. |
//! | [`backup`] | `pawl backup`, `pawl restore` | A whole cluster. |
//! | [`transfer`] | `pawl import`, `pawl export` | Individual indices. |
//! | [`watch`] | `pawl watch` | The change feed of an index. |
//! | [`lock`] | `pawl lock` | The lock service. |
//! | [`bench`](mod@bench) | `pawl bench` | Indices that it creates itself. |

pub(crate) mod backup;
pub(crate) mod bench;
pub(crate) mod certs;
pub(crate) mod dev;
pub(crate) mod lock;
pub(crate) mod node;
pub(crate) mod salvage;
pub(crate) mod status;
pub(crate) mod transfer;
pub(crate) mod watch;
