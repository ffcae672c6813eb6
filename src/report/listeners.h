// Passes messages and progress on to the application's handlers. Under MPI only the first rank's are passed on.
#pragma once

#include "trainer.h"

void set_listeners(TrainerMessageHandler *message, TrainerProgressHandler *progress, void *user);
void send_progress(const TrainerProgress *progress);
// While ranks set up they would all warn alike. From here on each has its own images, so all their warnings are passed.
void hear_all_ranks(void);
