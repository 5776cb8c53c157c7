//! Users, groups, passwords and sudo. `/etc` starts afresh with each image, while home folders stay.

use std::{os::unix::fs::MetadataExt, path::Path, process::Command};

use anyhow::{Context, Result};
use fs_err as fs;
use kimg_model::{
    problem::Problem,
    seed::cloud_config::{AccountName, Accounts, Password, User},
};
use nix::unistd;

use super::authorized_keys;
use crate::{
    progress::Progress,
    system::{
        command::{run, run_with_input},
        files,
    },
};

const SUDOERS: &str = "/etc/sudoers.d/90-kimg-users";
/// sshd takes the first value it reads, so this sorts before the image's own files.
const SSHD_CONFIG: &str = "/etc/ssh/sshd_config.d/05-kimg-seed.conf";

pub fn apply(accounts: &Accounts, progress: &Progress) -> Result<()> {
    let of_users = accounts.users.iter().flat_map(|user| user.groups.iter().chain(&user.primary_group));
    for name in accounts.groups.iter().map(|group| &group.name).chain(of_users) {
        if unistd::Group::from_name(name.as_str())?.is_none() {
            // The system range leaves each user the gid that equals their uid.
            run(Command::new("groupadd").args(["--system", name.as_str()]))?;
        }
    }
    // Those whose uid is already settled go first, so that no newcomer takes it.
    let mut users: Vec<_> = accounts.users.iter().collect();
    users.sort_by_key(|user| settled_uid(user).is_none());
    for user in users {
        let account = create(user)?;
        set_password(user)?;
        authorized_keys::install(&account, &user.ssh_keys).with_context(|| format!("SSH keys of {}", user.name))?;
    }
    authorized_keys::withdraw_from_others(|name| accounts.users.iter().any(|user| user.name.as_str() == name))?;
    for group in &accounts.groups {
        for member in &group.members {
            match unistd::User::from_name(member.as_str())? {
                Some(_) => join(member, std::slice::from_ref(&group.name))?,
                None => {
                    progress.warn(&format!("`groups` puts `{member}` into `{}`, but there is no such user", group.name))
                }
            }
        }
    }
    write_sudoers(&accounts.users)?;
    configure_sshd(accounts.ssh_passwords)
}

fn home(user: &User) -> String {
    user.home.as_ref().map_or_else(|| format!("/home/{}", user.name), ToString::to_string)
}

/// A home folder from an earlier image keeps its owner.
fn settled_uid(user: &User) -> Option<u32> {
    user.uid.or_else(|| Some(fs::metadata(home(user)).ok()?.uid()).filter(|uid| *uid != 0))
}

fn create(user: &User) -> Result<unistd::User> {
    let name = user.name.as_str();
    let is_system = user.options.iter().any(|option| option == "--system" || option == "--no-create-home");
    if unistd::User::from_name(name)?.is_none() {
        let mut useradd = Command::new("useradd");
        useradd.args(["--no-log-init", "--shell=/bin/bash", "--home-dir", &home(user)]).args(&user.options);
        useradd.args((!is_system).then_some("--create-home"));
        let is_free = |uid: &u32| user.uid.is_some() || matches!(unistd::User::from_uid((*uid).into()), Ok(None));
        useradd.args(settled_uid(user).filter(is_free).map(|uid| format!("--uid={uid}")));
        let own_group = unistd::Group::from_name(name)?.map(|_| &user.name);
        useradd.args(user.primary_group.as_ref().or(own_group).map(|group| format!("--gid={group}")));
        run(useradd.arg(name))?;
    }
    join(&user.name, &user.groups)?;
    let account = unistd::User::from_name(name)?.with_context(|| format!("useradd did not create {name}"))?;
    let is_ours = account.dir.parent() == Some(Path::new("/home")) || user.home.is_some();
    // `write_files` may have made the folder first, as root.
    if is_ours && (!is_system || !user.ssh_keys.is_empty()) {
        fs::create_dir_all(&account.dir)?;
        if fs::metadata(&account.dir)?.uid() != account.uid.as_raw() && account.dir.ends_with(name) {
            run(Command::new("chown").args(["-hR", &format!("{}:{}", account.uid, account.gid)]).arg(&account.dir))?;
        }
    }
    Ok(account)
}

fn join(user: &AccountName, groups: &[AccountName]) -> Result<()> {
    if !groups.is_empty() {
        let groups: Vec<_> = groups.iter().map(AccountName::as_str).collect();
        run(Command::new("usermod").args(["--append", "--groups", &groups.join(","), user.as_str()]))?;
    }
    Ok(())
}

/// A new account has no password, and so needs no lock.
fn set_password(user: &User) -> Result<()> {
    let (options, password) = match &user.password {
        Some(Password::Plain(password)) => (None, password),
        Some(Password::Hashed(hash)) => (Some("--encrypted"), hash),
        None => return Ok(()),
    };
    run_with_input(Command::new("chpasswd").args(options), format!("{}:{}\n", user.name, password.expose()))?;
    for (wanted, option) in [(user.lock_password, "--lock"), (user.expire_password, "--expire")] {
        if wanted {
            run(Command::new("passwd").args([option, user.name.as_str()]))?;
        }
    }
    Ok(())
}

fn write_sudoers(users: &[User]) -> Result<()> {
    let rules = || users.iter().flat_map(|user| user.sudo.iter().map(move |rule| (&user.name, rule)));
    let text: String = rules().map(|(name, rule)| format!("\"{name}\" {rule}\n")).collect();
    if rules().any(|(_, rule)| rule != User::FULL_SUDO) {
        run_with_input(Command::new("visudo").args(["--check", "--file=-"]), &text).map_err(|error| {
            let cause = format!("a `sudo` rule under `users` is not valid: {error}");
            Problem::new("user-data-invalid", cause, "Correct the seed")
        })?;
    }
    files::write(SUDOERS, text, 0o440).map(drop)
}

fn configure_sshd(passwords: Option<bool>) -> Result<()> {
    if passwords.is_some() || Path::new(SSHD_CONFIG).exists() {
        let answer = if passwords == Some(true) { "yes" } else { "no" };
        files::write(SSHD_CONFIG, format!("PasswordAuthentication {answer}\n"), files::PUBLIC)?;
        run(Command::new("systemctl").args(["--no-block", "try-reload-or-restart", "ssh.service"]))?;
    }
    Ok(())
}
