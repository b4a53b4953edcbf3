//! Local writes that survive a crash.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Replaces the file at the absolute `path` atomically, and returns once that is on the disk.
/// A crash leaves the old file, and perhaps one beside it named `.forebay-*.tmp`.
pub fn write_durably(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().ok_or(io::ErrorKind::IsADirectory)?;
    let new_folders = folder.ancestors().take_while(|above| !above.exists()).count();
    fs::create_dir_all(folder)?;
    let mut file = tempfile::Builder::new()
        .prefix(".forebay-")
        .suffix(".tmp")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)?;
    file.as_file_mut().write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    folder.ancestors().take(1 + new_folders).try_for_each(|above| File::open(above)?.sync_all())
}
