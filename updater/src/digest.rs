//! Tells whether a file's contents have changed.

use std::io::{self, Read};

/// In hexadecimal.
pub fn sha256(mut source: impl Read) -> io::Result<String> {
    let (mut hash, mut block) = (ring::digest::Context::new(&ring::digest::SHA256), [0; 8192]);
    while let count @ 1.. = source.read(&mut block)? {
        hash.update(&block[..count]);
    }
    Ok(hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
}
