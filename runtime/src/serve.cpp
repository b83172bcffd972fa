#include <unistd.h>

#include <csignal>
#include <memory>
#ifdef __linux__
#include <sys/prctl.h>
#endif

#include "forwarding.h"
#include "modes.h"
#include "session.h"

namespace etconform {
namespace {

std::vector<Value> answer(Channel& channel, std::unique_ptr<Session>& session) {
  switch (channel.read_message()) {
    case Message::kLoad: {
      session.reset();
      auto program = channel.read_bytes();
      std::vector<DataFile> files(channel.read<uint32_t>());
      for (auto& file : files) file = {channel.read_text(), channel.read_bytes()};
      session = std::make_unique<Session>(std::move(program), std::move(files));
      return session->input_signature("");
    }
    case Message::kRun: {
      const auto method = channel.read_text();
      const bool continues = channel.read<uint8_t>();
      auto inputs = channel.read_values();
      if (!session) throw Refusal("No program is loaded");
      if (!continues) session->restart();
      return session->call(method, std::move(inputs));
    }
    default:
      throw UsageError("--serve got a request that it does not know");
  }
}

}  // namespace

int serve() {
#ifdef __linux__
  // A runner stuck in a kernel would never notice that the pipe has closed.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
  // Whatever a kernel prints must not end up between the messages.
  static Channel channel(stdin, fdopen(dup(STDOUT_FILENO), "wb"));
  dup2(STDERR_FILENO, STDOUT_FILENO);
  forward_delegates(channel);

  std::unique_ptr<Session> session;
  try {
    for (;;) {
      try {
        const auto values = answer(channel, session);
        channel.write(Message::kValues);
        channel.write_values(values);
      } catch (const Refusal& refusal) {
        channel.write(Message::kRefused);
        channel.write_text(refusal.what());
      } catch (const Unequipped& error) {
        channel.write(Message::kUnequipped);
        channel.write_text(error.what());
      }
      channel.flush();
    }
  } catch (const Hangup&) {
    return 0;
  } catch (const std::bad_alloc&) {
    // A request may be half read, so the process cannot go on.
    channel.write(Message::kUnequipped);
    channel.write_text(kOutOfMemory);
    channel.flush();
    return kExitUnequipped;
  }
}

}  // namespace etconform
