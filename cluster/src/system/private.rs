//! Creates files and directories that only their owner can access, because they hold documents and
//! password hashes.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

const GROUP_AND_OTHERS: u32 = 0o077;

/// Creates a directory and any missing parents. An existing one is left as it is.
pub fn create_dir(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Creates a file for writing. An existing one is replaced, so its mode does not carry over.
pub fn create_file(path: &Path) -> io::Result<File> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => options().write(true).create_new(true).open(path),
    }
}

/// Options that make a new file private.
pub(super) fn options() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(0o600);
    options
}

/// Removes the group's and others' permissions from an open file.
pub fn restrict_file(file: &File) -> io::Result<()> {
    restricted_mode(&file.metadata()?).map_or(Ok(()), |mode| file.set_permissions(mode))
}

/// Removes the group's and others' permissions from a path.
pub fn restrict(path: &Path) -> io::Result<()> {
    restricted_mode(&path.metadata()?).map_or(Ok(()), |mode| fs::set_permissions(path, mode))
}

/// Restricts a path and everything below it. Symbolic links below it are not followed.
pub(super) fn restrict_tree(path: &Path) -> io::Result<()> {
    restrict(path)?;
    if path.is_dir() {
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            if !entry.file_type()?.is_symlink() {
                restrict_tree(&entry.path())?;
            }
        }
    }
    Ok(())
}

fn restricted_mode(metadata: &fs::Metadata) -> Option<Permissions> {
    let mode = metadata.permissions().mode();
    (mode & GROUP_AND_OTHERS != 0).then(|| Permissions::from_mode(mode & !GROUP_AND_OTHERS))
}
