#![no_main]

use forebay_checkpoint::exercise;

forebay_fuzz::target!(exercise::manifest, exercise::manifest_seeds);
