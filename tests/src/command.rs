//! Running commands and asserting how they end.

use std::{
    fs, io,
    os::unix::process::CommandExt,
    process::{Child, Command},
    thread,
    time::Duration,
};

#[derive(Debug)]
pub struct Outcome {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// Returns whether this run of curl reached the server, which then ended TLS without an answer.
    ///
    /// The exit status depends on what curl was doing at that moment: the handshake (35), waiting (52), sending (55)
    /// or receiving (56). A closed port, a timeout and an unreadable certificate all give other statuses.
    pub fn is_tls_refusal(&self) -> bool {
        matches!(self.code, Some(35 | 52 | 55 | 56)) && self.stdout.is_empty()
    }
}

/// Ways to run a command to its end.
pub trait Run {
    fn outcome(&mut self) -> Outcome;

    /// Returns the standard output, or everything that the command printed if it failed.
    fn attempt(&mut self) -> Result<String, String> {
        let Outcome { code, stdout, stderr } = self.outcome();
        if code == Some(0) { Ok(stdout) } else { Err(format!("exit status {code:?}\n{stdout}{stderr}")) }
    }

    /// Asserts that the command succeeds, and returns its standard output.
    #[track_caller]
    fn succeeds(&mut self) -> String {
        match self.attempt() {
            Ok(stdout) => stdout,
            Err(printed) => panic!("the command failed with {printed}"),
        }
    }

    /// Asserts that the command exits with status 1, and returns its error output.
    #[track_caller]
    fn fails(&mut self) -> String {
        let outcome = self.outcome();
        assert_eq!(outcome.code, Some(1), "{outcome:?}");
        outcome.stderr
    }
}

impl Run for Command {
    fn outcome(&mut self) -> Outcome {
        let output = self.output().unwrap_or_else(|error| panic!("cannot start {:?}: {error}", self.get_program()));
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Outcome { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

/// Runs a command, which must succeed, and returns the peak memory of its own process, in bytes.
pub fn peak_memory(command: &mut Command) -> u64 {
    let (mut running, mut peak_kib) = (Background::start(command.stdout(io::stderr())), 0);
    loop {
        if let Some(status) = running.0.try_wait().expect("a child") {
            assert!(status.success(), "{command:?} failed");
            return peak_kib << 10;
        }
        let status = fs::read_to_string(format!("/proc/{}/status", running.0.id())).expect("its status");
        let mark =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.trim().strip_suffix(" kB")?.parse().ok());
        peak_kib = mark.unwrap_or(peak_kib);
        thread::sleep(Duration::from_millis(50));
    }
}

/// A program that runs until this is dropped.
pub struct Background(pub Child);

impl Background {
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap_or_else(|error| panic!("cannot start {:?}: {error}", command.get_program())))
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

/// A program that is killed with all its children when this is dropped.
pub struct ProcessGroup(pub Background);

impl ProcessGroup {
    pub fn start(command: &mut Command) -> Self {
        Self(Background::start(command.process_group(0)))
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        Command::new("sh").args(["-c", "kill -KILL -$0", &self.0.0.id().to_string()]).outcome();
    }
}
