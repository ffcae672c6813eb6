// Predicts for each frame of a video, with ffmpeg's CPU time inside the budget.
#pragma once

#include "api/prediction_job.h"

TrainerStatus predict_video(Predicting *job, const TrainerInput *input);
