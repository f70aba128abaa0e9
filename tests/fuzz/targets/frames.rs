//! Decodes arbitrary bytes from a peer, both as a raw stream and as the content of one frame.
#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    pawl_cluster::fuzz_frames(bytes);
    pawl_cluster::fuzz_frames(&[&(bytes.len() as u32).to_be_bytes(), bytes].concat());
});
