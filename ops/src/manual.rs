//! Man pages and completions, from a program's own definition of its flags.

use std::{env, fs, path::Path, process::ExitCode};

use clap::Command;
use clap_complete::Shell;

/// `PROGRAM --write-manual DIR`, which is for packagers and so in no help. `None` for any other command line.
pub fn write_if_asked(command: fn() -> Command) -> Option<ExitCode> {
    let mut words = env::args_os().skip(1);
    let folder = (words.next()? == "--write-manual").then(|| words.next())??;
    Some(match write(command(), folder.as_ref()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("cannot write to {}: {error}", folder.display());
            ExitCode::FAILURE
        }
    })
}

fn write(mut command: Command, folder: &Path) -> std::io::Result<()> {
    fs::create_dir_all(folder)?;
    clap_mangen::generate_to(command.clone(), folder)?;
    let name = command.get_name().to_owned();
    for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
        clap_complete::generate_to(shell, &mut command, &name, folder)?;
    }
    Ok(())
}
