package bursar.interop;

import java.io.BufferedInputStream;
import java.io.BufferedOutputStream;
import java.io.DataInputStream;
import java.io.DataOutputStream;
import java.io.EOFException;
import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import org.apache.bookkeeper.client.BKException;

/**
 * Lets the Rust tests call BookKeeper's Java client. It checks nothing itself.
 *
 * <p>Each connection is one client, so that all tests can share one JVM. A request is a command
 * and its arguments. A reply is "ok" and the results, or "error" and what went wrong.
 */
public final class Driver {
    private Driver() {
    }

    /** Serves the loopback port given as the only argument, until killed. */
    public static void main(String[] args) throws IOException {
        int port = Integer.parseInt(args[0]);
        try (ServerSocket listener = new ServerSocket(port, 0, InetAddress.getLoopbackAddress())) {
            while (true) {
                Socket socket = listener.accept();
                new Thread(() -> serve(socket)).start();
            }
        }
    }

    /** The class name of one of BookKeeper's errors, or the whole story of any other. */
    static String describe(Throwable error) {
        for (Throwable cause = error; cause != null; cause = cause.getCause()) {
            if (cause instanceof BKException) {
                return cause.getClass().getSimpleName();
            }
        }
        error.printStackTrace();
        return error.toString();
    }

    private static void serve(Socket socket) {
        try (socket; Commands commands = new Commands()) {
            socket.setTcpNoDelay(true);
            DataInputStream in = new DataInputStream(new BufferedInputStream(socket.getInputStream()));
            DataOutputStream out = new DataOutputStream(new BufferedOutputStream(socket.getOutputStream()));
            while (true) {
                answer(commands, Message.read(in)).write(out);
            }
        } catch (EOFException done) {
            // The test has dropped its client.
        } catch (IOException error) {
            error.printStackTrace();
        }
    }

    private static Message answer(Commands commands, Message request) {
        try {
            Message reply = new Message().add("ok");
            commands.run(request, reply);
            return reply;
        } catch (Exception error) {
            return new Message().add("error").add(describe(error));
        }
    }
}
