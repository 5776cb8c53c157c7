//! Runs programs. Each has a timeout, is shown in the status if it is slow, and is killed when the agent exits.

use std::{
    fs::File,
    io::{self, Read, Seek, Write},
    os::unix::process::CommandExt,
    process::{Child, Command, ExitStatus, Output, Stdio},
    sync::{OnceLock, mpsc},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use kimg_model::values::problem::{Code, Problem};
use nix::{
    sys::{
        memfd::{MFdFlags, memfd_create},
        prctl,
        signal::{Signal, killpg},
    },
    unistd::Pid,
};

use super::{children::CHILDREN, threads};

/// The timeout for work of a few seconds, which may take thirty times as long on an emulated machine.
pub const USUAL: Duration = Duration::from_mins(5);
const LONG: Duration = Duration::from_hours(24);
/// A program that takes longer than this is shown as a wait.
const QUIET: Duration = Duration::from_secs(5);
/// How often a program that is still running is named again.
const REMINDER: Duration = Duration::from_secs(30);

/// A callback for a slow program. It gets the process id, with a description at first and with `None` at the end.
type Listener = dyn Fn(Pid, Option<&str>) + Send + Sync;
static LISTENER: OnceLock<Box<Listener>> = OnceLock::new();

pub fn report_waits_to(listener: impl Fn(Pid, Option<&str>) + Send + Sync + 'static) {
    LISTENER.get_or_init(|| Box::new(listener));
}

/// Runs a program and returns its output. An error quotes its stderr, but never its input or arguments.
pub fn run(command: &mut Command) -> Result<String> {
    run_within(command, USUAL)
}

/// Like [`run`] with a long timeout, for work that grows with the size of a disk or a database.
pub fn run_long(command: &mut Command) -> Result<String> {
    run_within(command, LONG)
}

fn run_within(command: &mut Command, deadline: Duration) -> Result<String> {
    let output = output(command, deadline)?;
    succeeded(command, output)
}

pub fn run_with_input(command: &mut Command, input: impl AsRef<[u8]>) -> Result<String> {
    let mut file = memory_file()?;
    file.write_all(input.as_ref())?;
    file.rewind()?;
    let output = capture(command.stdin(file), USUAL)?;
    succeeded(command, output)
}

/// Runs a program, and leaves it to the caller to check the exit status.
pub fn output(command: &mut Command, deadline: Duration) -> Result<Output> {
    capture(command.stdin(Stdio::null()), deadline)
}

fn succeeded(command: &Command, output: Output) -> Result<String> {
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr).trim().replace('\n', " | ");
        bail!("{} failed ({}): {complaint}", command.get_program().display(), output.status);
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

fn capture(command: &mut Command, deadline: Duration) -> Result<Output> {
    let (stdout, stderr) = (memory_file()?, memory_file()?);
    command.stdout(stdout.try_clone()?).stderr(stderr.try_clone()?).process_group(0);
    // systemd kills what is left in the agent's unit, but not a program that has moved to a scope of its own.
    #[expect(unsafe_code, reason = "the closure makes one system call, which is safe between fork and exec")]
    unsafe {
        command.pre_exec(|| Ok(prctl::set_pdeathsig(Signal::SIGKILL)?));
    }
    let _running = CHILDREN.enter();
    let child = command.spawn().with_context(|| format!("cannot start {}", command.get_program().display()))?;
    let listener = LISTENER.get().map_or(&print_wait as &Listener, Box::as_ref);
    let status = wait(child, &name(command), QUIET, deadline, listener)?;
    Ok(Output { status, stdout: read_all(stdout)?, stderr: read_all(stderr)? })
}

fn wait(mut child: Child, name: &str, quiet: Duration, deadline: Duration, listener: &Listener) -> Result<ExitStatus> {
    let (group, (ended, end)) = (Pid::from_raw(child.id().try_into()?), mpsc::channel());
    // This thread is never joined, because a program that is stuck in the kernel survives even SIGKILL.
    threads::start(Box::new(move || drop(ended.send(child.wait()))));
    let outcome = end.recv_timeout(quiet.min(deadline)).or_else(|_| {
        let mut left = deadline.saturating_sub(quiet);
        let outcome = loop {
            listener(group, Some(&format!("`{name}` to end")));
            match end.recv_timeout(left.min(REMINDER)) {
                Err(_) if left > REMINDER => left -= REMINDER,
                outcome => break outcome,
            }
        };
        listener(group, None);
        outcome
    });
    let Ok(status) = outcome else {
        killpg(group, Signal::SIGKILL).ok();
        let cause = format!("`{name}` did not end within {} s, and was killed", deadline.as_secs());
        let remedy = "Check the disk, share or service that it works on; `dmesg` shows a device that hangs";
        bail!(Problem::new(Code::CommandTimedOut, cause, remedy).about(name));
    };
    Ok(status?)
}

fn print_wait(_: Pid, what: Option<&str>) {
    what.inspect(|what| eprintln!("waiting for {what}"));
}

/// Returns a program's name for the status. Arguments may be secret, so only known subcommands are included.
fn name(command: &Command) -> String {
    let program = command.get_program().to_string_lossy();
    let mut words = command.get_args().map(|word| word.to_string_lossy()).filter(|word| !word.starts_with('-'));
    let shown = match &*program {
        "systemd-run" => return words.next().unwrap_or(program).into_owned(),
        "kubeadm" => 3,
        "systemctl" => 2,
        "udevadm" => 1,
        "etcdutl" => 2,
        _ => 0,
    };
    [program].into_iter().chain(words.take(shown)).collect::<Vec<_>>().join(" ")
}

/// Returns a file in memory, so no secret reaches a disk. A pipe could fill up, or be kept open by a daemon.
fn memory_file() -> io::Result<File> {
    Ok(memfd_create("kimg", MFdFlags::MFD_CLOEXEC)?.into())
}

fn read_all(mut file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {

    use std::{
        env,
        io::{BufRead, BufReader},
        sync::{Arc, Mutex},
    };

    use super::*;

    fn sh(script: &str) -> Command {
        let mut sh = Command::new("sh");
        sh.args(["-c", script]);
        sh
    }

    #[test]
    fn input_and_both_outputs_pass_whatever_their_size() {
        let text = "x".repeat(1 << 20);
        assert_eq!(run_with_input(&mut sh("tee /dev/stderr"), &text).unwrap(), text);
        let failure = run(&mut sh("echo one >&2; echo two >&2; exit 3")).unwrap_err();
        assert_eq!(failure.to_string(), "sh failed (exit status: 3): one | two");
    }

    #[test]
    fn a_program_that_hangs_is_named_and_then_killed_with_its_children() {
        let mut hanging = sh("sleep 600 & echo started; wait");
        let mut child = hanging.stdout(Stdio::piped()).process_group(0).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        assert_eq!(lines.next().unwrap().unwrap(), "started");

        let heard = Arc::new(Mutex::new(Vec::new()));
        let ear = heard.clone();
        let listener = move |_: Pid, what: Option<&str>| ear.lock().unwrap().push(what.map(str::to_owned));
        let error = wait(child, "mount", Duration::ZERO, Duration::from_millis(1), &listener).unwrap_err();
        assert_eq!(*heard.lock().unwrap(), [Some("`mount` to end".to_owned()), None]);
        let Problem { code, subject, .. } = error.downcast().unwrap();
        assert_eq!((&*code.to_string(), subject.as_deref()), ("command-timed-out", Some("mount")));
        // The pipe closes only once `sleep` is gone too.
        assert!(lines.next().is_none());
    }

    #[test]
    fn a_program_ends_with_the_process_that_started_it() {
        const IN_CHILD: &str = "KIMG_TEST_ORPHAN";
        if env::var_os(IN_CHILD).is_some() {
            // The script keeps its parent's output open, kills the parent, and prints if it survives.
            return drop(run(&mut sh("exec 3>/proc/$PPID/fd/1; kill -KILL $PPID; sleep 5 3>&-; echo survived >&3")));
        }
        let mut this_test = Command::new(env::current_exe().unwrap());
        let ended = this_test.arg("a_program_ends_with_the_process").env(IN_CHILD, "1").output().unwrap();
        assert_eq!(ended.status.code(), None);
        assert!(!String::from_utf8_lossy(&ended.stdout).contains("survived"));
    }

    #[test]
    fn a_name_shows_the_subcommand_and_no_secret() {
        let name_of = |line: &str| {
            let mut words = line.split(' ');
            name(Command::new(words.next().unwrap()).args(words))
        };
        assert_eq!(name_of("systemd-run --scope mount --options password=secret"), "mount");
        assert_eq!(name_of("systemctl --no-block restart kubelet.service"), "systemctl restart kubelet.service");
        assert_eq!(name_of("usermod --password secret ann"), "usermod");
    }
}
