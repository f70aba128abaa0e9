//! Any bytes as the body of a bulk.
#![no_main]

libfuzzer_sys::fuzz_target!(|body: &[u8]| pawldb::http::fuzz_bulk(body));
