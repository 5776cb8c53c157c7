//! The least that a boot could take: the same root, on which a script starts only etcd and the API server.

use std::{fs, path::Path, process::Command, time::SystemTime};

use kimg_tests::Run;

use crate::race::Race;

const MAKE_KEY: &str = "openssl ecparam -name prime256v1 -genkey -noout -out key
    openssl req -x509 -key key -subj /CN=floor -out certificate";

/// Returns the seconds from power on until the API server is ready.
pub fn measure(image: &Path) -> f64 {
    let race = Race::new(image, None, 1, 0);
    fs::write(race.marks("cp1").join("floor.sh"), include_str!("floor.sh")).unwrap();
    Command::new("sh").args(["-ec", MAKE_KEY]).current_dir(race.marks("cp1")).succeeds();
    race.lab.write("floor/user-data", "#cloud-config\nbootcmd: ['sh /var/bench/floor.sh']\n");
    let started = SystemTime::now();
    race.lab.kimg("start cp1 --seed=floor").succeeds();
    race.until("answers", started)
}
