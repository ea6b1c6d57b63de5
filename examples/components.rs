//! Finds the connected components of an edge list: `mpirun -n 4 components FILE`.
//! A line has two vertex numbers, and `#` starts a comment.

use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::{collections::HashMap, error::Error, fs::File, process::ExitCode};

use onesided::{Op, World};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> ExitCode {
    let outcome = match &Vec::from_iter(std::env::args_os().skip(1).map(PathBuf::from))[..] {
        [path] => onesided::run(|world| components(world, path)),
        _ => Err("give one FILE".into()),
    };
    ExitCode::from(outcome.inspect_err(|error| eprintln!("components: {error}")).is_err() as u8)
}

fn components(world: &World, path: &Path) -> Result<()> {
    let (mut mailbox, mut forest) = (world.mailbox::<[u64; 2]>()?, world.map::<u64, u64>()?);
    // Rem's union-find: an edge climbs from its greater end, and leaves it the lesser parent.
    let (mut parents, mut sizes) = (HashMap::new(), HashMap::new());
    mailbox.exchange_fallible(
        |out| {
            let mut link = |a: u64, b| out.send(forest.owner(&a.max(b)), [a.max(b), a.min(b)]);
            let read = if world.rank() == 0 { read_edges(path, &mut link) } else { Ok(()) };
            read.map_err(|error| Box::<dyn Error>::from(format!("{}: {error}", path.display())))
        },
        |[high, low], out| {
            let parent = parents.entry(high).or_insert(high);
            let other = std::mem::replace(parent, low.min(*parent)).max(low);
            if other != high && other != *parent {
                out.send(forest.owner(&other), [other, *parent])?;
            }
            Ok(())
        },
    )?;
    // Each round halves every vertex's way to its root.
    let (vertices, mut roots): (Vec<u64>, Vec<u64>) = parents.into_iter().unzip();
    let mut before = Vec::new();
    while world.allreduce(usize::from(roots != before), Op::Max)? > 0 {
        forest.insert(&vertices, &roots).and_then(|()| forest.sync())?;
        let above = forest.get(&roots)?.into_iter().zip(&roots).map(|(up, &it)| up.unwrap_or(it));
        (roots, before) = (above.collect(), roots);
    }
    let mut members = roots.into_iter().zip(vertices);
    mailbox.exchange(
        |out| members.try_for_each(|(root, it)| out.send(forest.owner(&root), [root, it])),
        |[root, vertex], _| {
            *sizes.entry(root).or_insert(1) += u64::from(vertex != root);
            Ok(())
        },
    )?;
    let count = world.allreduce(sizes.len(), Op::Sum)?;
    if let Some(most) = world.reduce(sizes.into_values().max().unwrap_or(0), Op::Max, 0)? {
        writeln!(io::stdout(), "{count} components\n{most} vertices in the largest")?;
    }
    Ok(forest.free()?)
}

fn read_edges(path: &Path, link: &mut impl FnMut(u64, u64) -> onesided::Result<()>) -> Result<()> {
    let (file, mut number) = (encoding_rs_io::DecodeReaderBytes::new(File::open(path)?), 0);
    for lines in BufReader::new(file).split(b'\n') {
        for line in String::from_utf8_lossy(&lines?).trim_end_matches('\r').split('\r') {
            number += 1;
            let data = line.split('#').next().unwrap_or(line);
            let words = data.split(|it: char| it.is_whitespace() || ",;\"".contains(it));
            let mut ends = words.filter(|word| !word.is_empty()).map(str::parse);
            match (ends.next(), ends.next(), ends.next()) {
                (None, ..) => {}
                (Some(Ok(one)), Some(Ok(other)), None) => link(one, other)?,
                _ => Err(format!("line {number}: `{line:.60}` is not two numbers of 64 bits"))?,
            }
        }
    }
    Ok(())
}
