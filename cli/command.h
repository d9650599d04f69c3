/* A subcommand takes its own name as argv[0] and returns the program's exit status. */
#pragma once

int command_serve(int argc, char **argv);
int command_generate(int argc, char **argv);
int command_pull(int argc, char **argv);
int command_eval(int argc, char **argv);
int command_bench(int argc, char **argv);
int command_adapt(int argc, char **argv);
int command_train(int argc, char **argv);
