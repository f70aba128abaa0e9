//! Authentication.

mod credentials;
mod passwords;
pub(crate) mod route_privileges;

pub(crate) use credentials::{Caller, Credentials, generate_api_key};
pub(crate) use passwords::{PasswordHasher, check_password, hash_password};
