//! Directs a command to the folder's lab, or to real machines. Only Linux has labs.

#[cfg(target_os = "linux")]
pub use kimg_lab::{
    check_is_for_real_machines, enter_lab_if_any, report_target, report_target_if_ambiguous, with_lab_access,
};

#[cfg(not(target_os = "linux"))]
pub use self::without_labs::{
    pass as check_is_for_real_machines, pass as enter_lab_if_any, pass as report_target,
    pass as report_target_if_ambiguous, with_lab_access,
};

#[cfg(not(target_os = "linux"))]
mod without_labs {
    use anyhow::Result;
    use kimg_cluster::Folder;

    pub fn pass(_: &Folder) -> Result<()> {
        Ok(())
    }

    pub fn with_lab_access(folder: Folder) -> Result<Folder> {
        Ok(folder)
    }
}
