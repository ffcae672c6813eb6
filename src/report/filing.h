// The files that predictions leave: painted pictures, sorted copies, and labels.
#pragma once

#include "base/ledger.h"
#include "base/map.h"
#include "trainer.h"

typedef struct {
    char *save, *sort, *labels; // NULL where none is wanted
} FilingFolders;

typedef struct {
    Path save, sort, labels;                    // the folders, or empty
    Path working_folder, root;                  // All the images lie below the second.
    Map taken;                                  // the names that this call has used
    Path saved, saved_labels, sorted, labelled; // the last files
    Signature source;                           // of their input
    const char *aside_folder;                   // for the images that --sort gives no class
    int images, set_aside, labels_kept, labels_left_out;
} Filing;

// Refuses what could harm the inputs, before anything is written. End it even after a failure.
bool filing_start(Filing *filing, FilingFolders folders, const TrainerInput *inputs, int count, bool detector);
// Writes the files of an image, and names them in the prediction.
bool file_prediction(Filing *filing, TrainerPrediction *prediction);
// For a video, in this order. The first sets `source`.
bool sign_input(Filing *filing, const TrainerInput *input);
// Makes `saved` a path in the folder of saved pictures that trainer may write.
bool choose_saved_path(Filing *filing, const TrainerInput *input, const char *extension);
bool filing_end(Filing *filing); // False, with no error, if a warning said that an image got no labels.
