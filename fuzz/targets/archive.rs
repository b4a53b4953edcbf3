#![no_main]

use forebay_checkpoint::exercise;

forebay_fuzz::target!(exercise::archive, exercise::archive_seeds);
