#ifndef TRAIN_PREDICT_H
#define TRAIN_PREDICT_H

#include "trainer.h"

// trainer_predict() keeps its plan from call to call; this drops it.
void predictor_close(Trainer *trainer);

#endif
