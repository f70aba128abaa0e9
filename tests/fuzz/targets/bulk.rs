//! Parses arbitrary bytes as the body of a bulk request.
#![no_main]

libfuzzer_sys::fuzz_target!(|body: &[u8]| pawldb::http::fuzz_bulk(body));
